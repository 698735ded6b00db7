"""The Trainer subclass and what only it needs. Read `trainer.py` first."""
