"""Prints a long document of headings, paragraphs and lists."""

for section in range(90_000):
    print(f"## Section {section}\n")
    print("Some *text* with `code`,\nand a [link](/target).\n")
    print("- one\n- two\n- three\n")
