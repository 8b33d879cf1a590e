"""Checks that new data is like the data before it."""
