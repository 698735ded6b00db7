"""Turning the user's files and tables into examples, and results back into files.

Read `sources.py` first, which picks a reader, and then `examples.py`.
"""
