"""Prints an element with very many attributes."""

attributes = " ".join(f'a{number}="{number}"' for number in range(27_000))
print(f"<element {attributes}/>")
