"""Prints an element with one very large attribute."""

print('<image data="' + "a" * 4_000_000 + '"/>')
