"""The search methods, each in a folder, and what they share."""
