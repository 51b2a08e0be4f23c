"""The public index classes."""
