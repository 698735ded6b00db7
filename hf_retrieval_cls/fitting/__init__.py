"""`fit`, from the user's arguments to a finished model: it chooses an encoder, trains if asked, and assesses.

Read `fit.py` first. `indexing.py` builds a corpus for fusion.
"""
