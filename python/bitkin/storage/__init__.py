"""How rows are held, changed and saved. Every index uses this one layer."""
