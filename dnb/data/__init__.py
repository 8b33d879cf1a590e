"""Where rows come from and go to: Parquet on any fsspec store, and tables in memory."""
