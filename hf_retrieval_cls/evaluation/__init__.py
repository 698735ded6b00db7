"""Measuring a model: its estimate, its calibration, its threshold, the report and the audit of labelled data.

Read `estimate.py` first.
"""
