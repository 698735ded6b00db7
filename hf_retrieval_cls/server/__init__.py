"""The HTTP server and the review page. Read `worker.py` first."""
