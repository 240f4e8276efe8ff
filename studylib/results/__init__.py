"""Stored, published and imported results, as one tidy table."""
