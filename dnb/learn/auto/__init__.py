"""Learning the `auto` structure: which tables to count, and how much weight each one gets."""
