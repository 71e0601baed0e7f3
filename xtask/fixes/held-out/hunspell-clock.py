"""Writes a dictionary whose words can be compounded, and prints long compounds."""

import random
from pathlib import Path

random.seed(1)
words = ["".join(random.choices("abdegiklmnorstu", k=3)) for _ in range(2000)]
Path("words.aff").write_text("COMPOUNDFLAG C\nCOMPOUNDMIN 3\n")
Path("words.dic").write_text(f"{len(words)}\n" + "".join(f"{word}/C\n" for word in words))
for _ in range(40_000):
    print("".join(random.choices(words, k=8)))
