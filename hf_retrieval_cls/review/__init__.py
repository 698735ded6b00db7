"""Private. The daily loop: what to label, new topics, doubtful labels and reviewed sheets. It needs no torch."""
