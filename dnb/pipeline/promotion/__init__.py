"""Deciding whether a candidate replaces the current model."""
