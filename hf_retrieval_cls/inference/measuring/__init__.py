"""What a model can say of itself from its own memory: its calibration, its expected accuracy and its thresholds.

It needs NumPy alone, so an export measures itself too. Read `estimate.py` first.
"""
