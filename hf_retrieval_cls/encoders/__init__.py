"""Private. Pretrained encoders in torch: loading them, their families, and the token sequences that they read."""

# Importing it registers the models, which must not happen while one of this folder's modules is half imported.
import transformers  # noqa: F401
