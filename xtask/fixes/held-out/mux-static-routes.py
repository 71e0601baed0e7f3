"""Prints the paths of a few static routes."""

print("/status\n/health\n/metrics")
