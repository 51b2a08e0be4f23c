"""Binary codes: reading them as users hold them, and making them from rows."""
