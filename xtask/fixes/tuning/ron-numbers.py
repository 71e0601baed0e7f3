"""Prints a long list of floating-point numbers."""

print([number + 0.5 for number in range(20_000)])
