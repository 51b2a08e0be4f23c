"""Private utilities that every layer shares."""
