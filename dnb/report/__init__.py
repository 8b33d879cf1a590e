"""A model and its evaluation as HTML: one page that needs no network, and short views for notebooks."""
