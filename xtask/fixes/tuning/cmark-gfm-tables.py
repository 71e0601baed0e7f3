"""Prints one paragraph in which every other line almost starts a table."""

print("name | value\n:-|-|-\n" * 2000)
