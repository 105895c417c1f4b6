"""Replacements for KenLM's `lmplz`, `build_binary`, `query` and `filter`."""
