"""Scans and hash tables over a hasher's codes, for HashIndex."""
