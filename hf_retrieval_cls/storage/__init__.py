"""Reading and writing a saved model, whether it is a torch folder, an export or a Hub repository.

`reader.py` is the only way in, and `writer.py` the only way out. docs/format.md describes the files.
"""
