"""The SQLite engine. The only package that imports apsw."""
