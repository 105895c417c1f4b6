"""Metrics: each reduces an output to per-item statistics, and scores their sums with a formula.

For example, WER's statistics are each utterance's edit count and reference length, and its formula
is the ratio of their sums. A unit is one independent observation: an item, or a group of items.
"""
