"""Prints an array in which a long gap and many comments follow a value."""

print("[0" + " " * 90_000)
print("// A comment.\n" * 30_000)
print("]")
