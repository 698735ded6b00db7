"""Private. The memory, its edits and its files, and the classifier over them. It needs NumPy, and never torch."""
