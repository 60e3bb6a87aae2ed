"""CSV, Excel and Parquet tables, written into one SQLite file with types and keys."""
