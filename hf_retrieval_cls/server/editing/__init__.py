"""The routes that change the memory, and what makes them safe for several people. Read `protocol.py` first."""
