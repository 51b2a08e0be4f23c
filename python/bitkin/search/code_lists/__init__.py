"""Inverted lists of the rows' own codes, for BinaryIndex below a recall of 1."""
