"""The `bitkin` command."""
