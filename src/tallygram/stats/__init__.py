"""Estimators, confidence intervals and hypothesis tests, independent of any text processing."""
