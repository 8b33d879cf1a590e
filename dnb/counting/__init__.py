"""Count tables and the kernels that fill them. Arrow arrays go in; mergeable partials come out."""
