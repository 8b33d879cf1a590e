"""From codes to scores, probabilities and predictions."""
