"""Applying a model to a source."""
