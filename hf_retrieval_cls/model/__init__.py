"""Private. The code that is copied into every saved model.

transformers copies it by following sibling imports, so this folder stays flat, imports siblings only by name, and needs
nothing beyond torch, transformers and their own requirements. Optional libraries go through `errors.require`.
"""
