"""Prints a JSON array of mail addresses."""

import json

print(json.dumps([f"user{number}@host{number % 50}.example" for number in range(60_000)]))
