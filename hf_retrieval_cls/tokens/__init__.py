"""Turning texts into the tokens that an encoder reads: a mail's parts, templates and chunks.

Read `segmenter.py` first. The torch encoder and an export share this code, so they read the same tokens.
"""
