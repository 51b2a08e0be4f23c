"""The index file."""
