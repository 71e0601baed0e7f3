"""Prints names."""

for number in range(1_500_000):
    print(f"user{number}")
