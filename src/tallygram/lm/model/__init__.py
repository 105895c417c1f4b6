"""The back-off model that every estimator produces and every format stores."""
