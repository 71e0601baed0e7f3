"""Prints random lines."""

import random
import string

random.seed(1)
for _ in range(200):
    print("".join(random.choices(string.ascii_lowercase, k=40)))
