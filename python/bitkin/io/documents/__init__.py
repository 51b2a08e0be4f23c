"""Corpora of texts, read a batch at a time, and copied without some of their records."""
