"""The inbox, who gets which of its tickets, and the figures that follow from the answers. Read `inbox.py` first."""
