"""The daily loop: what to label next, new topics, doubtful labels and reviewed sheets. It needs no torch."""
