"""What is known of devices and their prices. Each is a row in `data/published/`."""
