"""From a text to its key: what is read of a mail, its tokens and chunks, and the pretrained encoder.

Read `tokens.py` first, and then `encoder.py`. The first needs no torch, and an export shares it.
"""
