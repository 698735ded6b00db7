"""Private. Metrics, thresholds and the HTML report."""
