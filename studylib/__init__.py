"""A reproducible study of deep-learning training hardware."""
