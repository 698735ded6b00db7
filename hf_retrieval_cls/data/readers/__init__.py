"""Holds the readers of the formats. Each gives a `Table`, and `data/sources.py` chooses among them."""
