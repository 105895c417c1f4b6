"""The computations that all smoothing methods share, from counts to a back-off model."""
