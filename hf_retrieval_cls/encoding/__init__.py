"""From a text to its key: what is read of a mail, its tokens and chunks, and the pretrained encoder.

Read `tokens.py`, `keys.py` and then `encoder.py`. The first two need no torch, and an export shares them.
"""
