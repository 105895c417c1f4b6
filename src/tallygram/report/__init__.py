"""Rendering of results as text tables, figures and self-contained HTML pages."""
