"""Nightly training that counts only the partitions that are new."""
