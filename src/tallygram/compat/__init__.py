"""Replacements for other toolkits' programs."""
