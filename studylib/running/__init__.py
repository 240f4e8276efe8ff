"""Devices, worker processes and sweeps."""
