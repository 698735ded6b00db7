"""What every other folder leans on: the error for bad input, option fields, caches, progress and JSON."""
