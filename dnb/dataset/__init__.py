"""Rows as the algorithms see them: sources, batches and passes. Nothing here knows of files or clusters."""
