"""Holds one reader for each format. Each gives a `Table`, and `data/sources.py` chooses among them."""
