"""Whether estimates, thresholds, edits and retraining do what users are promised."""
