"""Readers of the logs of lm-evaluation-harness, Inspect, HELM and tau-bench.

Each format's module maps a file to a `LogRun`. `discovery` finds the files, and `selection` turns
the runs into one column of scores per system. No module imports a harness.
"""
