"""Prints a manifest of many packages, whose values are strings."""

for package in range(32_000):
    print(f"[package.name-{package}.target.linux]")
    print(f'url = "https://downloads.example/dist/stable/name-{package}-linux.tar.gz"')
    print(f'hash = "{package:064x}"')
    print('description = "A package that is listed here for the sake of its long description"')
