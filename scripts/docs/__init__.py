"""The generated parts of the docs, and the cards of the reference models."""
