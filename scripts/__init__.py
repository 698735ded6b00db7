"""Benchmarks and generators of docs. Run them from the checkout: `python -m scripts.TOPIC.NAME --help`."""
