"""What `fit` and the Trainer both do around the gradient steps: splitting the rows, and filling the memory.

Read `plan.py` first, and then `filling.py`.
"""
