"""Parses a JSON file again and again. Usage: parse.py FILE ROUNDS"""

import json
import sys


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as file:
        text = file.read()
    for _ in range(int(sys.argv[2])):
        json.loads(text)


main()
