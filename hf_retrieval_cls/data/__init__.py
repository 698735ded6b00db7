"""Private. Files to validated examples."""
