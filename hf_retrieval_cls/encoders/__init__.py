"""Pretrained encoders in torch: loading them, what differs between their families, and pooling.

Read `pretrained.py` first.
"""

# Importing transformers registers our models, which must not happen while a module of this folder is half imported.
import transformers  # noqa: F401
