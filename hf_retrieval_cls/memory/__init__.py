"""The labelled examples that a model answers from, with their edits and their history.

Read `memory.py` first, and then `edits.py`. Nothing here needs torch or touches a file.
"""
