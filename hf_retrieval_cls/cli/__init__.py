"""The `retrieval-cls` commands, which are the only code that prints. Read `main.py` first."""
