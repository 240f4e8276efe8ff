"""The training step and the clocks around it. This runs in a worker process."""
