"""Prints much emphasis inside deeply nested block quotes."""

print(">" * 25_000 + "a*" * 25_000)
