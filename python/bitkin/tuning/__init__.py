"""Training and calibrating an approximate index, so that it keeps its recall."""
