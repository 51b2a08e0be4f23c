"""p-stable locality-sensitive hashing, for LSHIndex."""
