"""Executing the notebooks, building the book, and exporting to Kaggle."""
