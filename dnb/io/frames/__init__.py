"""Data frames as a source, whether in memory or lazy."""
