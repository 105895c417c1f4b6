"""Replacements for SRILM's `ngram-count`, `ngram`, `compute-best-mix` and `change-lm-vocab`."""
