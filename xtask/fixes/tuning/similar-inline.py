"""Prints an old text and a new one, in which one line has become a long block."""

print("a placeholder")
print("=====")
for line in range(1900):
    print(f"line {line} of the block that replaces it")
