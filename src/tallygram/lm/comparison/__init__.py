"""Summaries of n-gram counts, and rankings of models by test perplexity."""
