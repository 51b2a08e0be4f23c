"""Readers of the files that users have. `reading.read` picks one."""
