"""What exporting, serving, reviewing, large memories and fusion cost in time and memory."""
