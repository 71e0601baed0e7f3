"""Prints arrays that have an element and a comment on each line."""

for array in range(200):
    print(f"features_{array} = [")
    print("    # Why it is on.\n    true,\n\n" * 20 + "]")
