"""Pretrained encoders in torch: loading them, what differs between their families, and pooling.

Read `pretrained.py` first.
"""

from ..support.errors import require_transformers

# That imports transformers, which registers our models. It must not happen while a module here is half imported.
require_transformers()
