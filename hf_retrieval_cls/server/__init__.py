"""The HTTP server and the review page. Read `app.py` first."""
