"""The daily loop: what to label next, new topics, doubtful labels and reviewed sheets. Only `audit` needs torch.

Read `pool.py` first, for the texts to review, and `applying.py` for a sheet.
"""
