"""Inverted lists of residual codes, for VectorIndex."""
