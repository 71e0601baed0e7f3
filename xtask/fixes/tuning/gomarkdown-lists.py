"""Prints a changelog with many short lists."""

for release in range(450):
    print(f"## Release {release}\n\n* A feature.\n* A fix.\n")
