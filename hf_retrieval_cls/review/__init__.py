"""The daily loop: what to label next, new topics, doubtful labels and reviewed sheets. It needs no torch.

Read `pool.py` first, for the texts to review, and `origins.py` before `applying.py`.
"""
