"""ReFusion (Wu et al. 2024): a corpus of unlabelled texts, whose nearest vectors enter the encoder's layers.

Read `layers.py` first.
"""
