"""Private. The Hugging Face model: config, heads, retriever, objectives, adapters, saving and the Hub."""

# Importing it registers the models, which must not happen while one of this folder's modules is half imported.
import transformers  # noqa: F401
