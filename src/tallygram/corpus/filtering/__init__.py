"""Scoring the documents of a corpus, and keeping those in a score range."""
