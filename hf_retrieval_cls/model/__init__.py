"""The Hugging Face classes, and how they are built, saved, pushed and exported.

Read `modeling.py` first, and then `network.py`.
"""

from ..support import require_transformers

# That imports transformers, which registers our models. It must not happen while a module here is half imported.
require_transformers()
