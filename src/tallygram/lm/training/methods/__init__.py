"""The smoothing methods, one per module. Each computes a `Plan` from `TrainingStatistics`."""
