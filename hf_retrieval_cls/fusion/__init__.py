"""Implements ReFusion (Wu et al. 2024), which adds the vectors of the nearest unlabelled texts to encoder layers.

Read `layers.py` first.
"""
