"""The labelled examples that a model answers from, with their edits and their history.

Read `memory.py` first, then `edits.py`, and for the way back `timeline.py`. Nothing here needs torch or touches a file.
"""
