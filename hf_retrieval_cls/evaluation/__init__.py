"""Measuring a model: its calibration, its expected accuracy, its thresholds, and reports on files of labelled rows.

Read `estimate.py` first. Only `load_metric` needs torch, so an export measures itself too.
"""
