"""Figures, notebook execution and the book."""
