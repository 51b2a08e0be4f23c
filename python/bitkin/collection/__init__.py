"""`Collection`: records under string keys in SQLite, and their vectors in a `VectorIndex`."""
