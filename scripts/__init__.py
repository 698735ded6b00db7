"""Benchmarks and reproductions. Run them from the checkout: `python -m scripts.NAME --help`."""
