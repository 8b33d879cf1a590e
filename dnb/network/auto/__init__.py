"""Learning the `auto` structure: which groups to count, and how far to trust each one's table."""
