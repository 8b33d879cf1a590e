"""Running passes on Dask."""
