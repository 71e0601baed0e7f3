"""Prints an array of consecutive numbers."""

print(list(range(15_000)))
