"""Measuring a model at a user's request: again after edits, on a file, or to count a table. It also audits data.

What a model can say of itself is worked out in `inference/measuring/`.
"""
