"""Corpus curation."""
