"""Prints deeply nested brackets, and a link definition so that labels are looked up."""

print("[" * 10_000 + "]" * 10_000)
print("\n[label]: /target")
