"""Readers that turn gold standards and outputs, from files or Python objects, into paired items."""
