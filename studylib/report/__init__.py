"""Only what keeps the notebooks and imports of release 4d66450 working. Nothing of ours imports it."""
