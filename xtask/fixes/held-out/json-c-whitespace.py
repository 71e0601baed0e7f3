"""Prints a deeply indented JSON document."""

import json

value: object = [True, False, None] * 1000
for _ in range(12):
    value = {"child": value}
print(json.dumps(value, indent=4))
