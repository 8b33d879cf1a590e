"""Delta and Iceberg tables. Their libraries list a snapshot's files, and our own Parquet path reads them."""
