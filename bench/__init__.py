"""Times bitkin beside its peers. Run `python -m bench --help`."""
