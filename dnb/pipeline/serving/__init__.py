"""Scoring with the current model."""
