"""The indexes: thin arrangements of one storage layer and one search pipeline."""
