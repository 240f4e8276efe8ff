"""Pure: from a model's cost and the evidence on a device, its speed and memory there."""
