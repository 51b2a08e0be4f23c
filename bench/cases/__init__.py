"""One module for each group of cases. Each has a docstring and `run(bench)`."""
