"""Watching the model that is served, the feeds, and the runs."""
