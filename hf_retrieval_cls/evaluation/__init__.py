"""Private. Metrics, thresholds, the audit and the HTML report."""
