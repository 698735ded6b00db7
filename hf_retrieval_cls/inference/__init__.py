"""Predicting and explaining, over any encoder and any readout.

Read `classifier.py` for the methods that users call, and `scorer.py` for the way from keys to predictions.
"""
