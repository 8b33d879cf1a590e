"""A model as one SQL query, to score inside a warehouse."""
