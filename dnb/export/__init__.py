"""A model in forms that run without dnb."""
