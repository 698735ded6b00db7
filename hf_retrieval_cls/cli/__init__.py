"""Private. One module per command; the only code that prints."""
