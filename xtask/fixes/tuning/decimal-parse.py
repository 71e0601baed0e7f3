"""Prints prices."""

for number in range(2_500_000):
    print(f"{number * 7919 % 1_000_000}.{number % 100:02}")
