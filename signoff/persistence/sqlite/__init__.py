"""The SQLite implementation of `Database`."""
