"""Train, score and evaluate: each one strings passes together, on any source and engine."""
