"""Exact search of codes and of sparse rows."""
