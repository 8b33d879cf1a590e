"""Delimited files and JSON Lines. Each is parsed once, into typed Parquet, and read as that from then on."""
