"""dnb as a library. The command line calls these same functions."""
