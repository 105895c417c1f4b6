"""Training: from a corpus to a back-off model, in memory or on disk."""
