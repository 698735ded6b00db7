"""The Hugging Face classes, and how they are built, saved, pushed and exported.

Read `modeling.py` first, and then `network.py`.
"""

# Importing transformers registers our models, which must not happen while a module of this folder is half imported.
import transformers  # noqa: F401
