"""Prints IPv4 addresses."""

for number in range(1_600_000):
    print(f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}")
