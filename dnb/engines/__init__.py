"""Engines run passes over the data. They know pieces and partials, and nothing of what is in them."""
