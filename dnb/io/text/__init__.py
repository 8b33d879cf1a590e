"""Delimited files, workbooks and JSON Lines, read as typed tables."""
