"""Private. ReFusion (Wu et al. 2024): its layers, its query encoder and its corpus."""

# Importing it registers the models, which must not happen while one of this folder's modules is half imported.
import transformers  # noqa: F401
