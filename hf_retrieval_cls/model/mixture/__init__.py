"""The model of Yu et al. (2023): its retriever, heads and objectives. All training goes through it.

Read `readout.py` first.
"""
