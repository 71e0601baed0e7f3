"""Prints nested formatting elements that differ only in the last of their many attributes."""

shared = " ".join(f"a{number}=x" for number in range(60))
for element in range(450):
    print(f"<b {shared} id={element}>")
