"""An index joined with itself: the pairs within a radius, and groups of duplicates."""
