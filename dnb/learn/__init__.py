"""Learning a model from any source, on any engine."""
