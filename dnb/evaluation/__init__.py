"""Measuring models on labelled rows."""
