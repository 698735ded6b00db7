"""Uploads, and the trainings that the page starts: a first model, or a better one. Read `routes.py` first."""
