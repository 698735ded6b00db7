"""The inbox, and who gets which of its tickets. Read `inbox.py` first."""
