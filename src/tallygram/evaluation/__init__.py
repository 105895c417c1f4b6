"""Evaluation of system outputs: input readers and metrics."""
