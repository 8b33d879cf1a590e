"""Where rows come from and where results go: Parquet and text on any fsspec store, and data frames."""
