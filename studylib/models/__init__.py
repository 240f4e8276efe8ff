"""Keras builders and what a model costs. Outside a worker, import only `catalogue`."""
