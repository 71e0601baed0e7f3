"""Repeats one allocation-heavy computation: once, or on two threads until the file `stop` exists."""

import hashlib
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor


def digest():
    table = {f"key {number}": [str(number) * (number % 300), number / 7] for number in range(5000)}
    return hashlib.sha256(json.dumps(json.loads(json.dumps(table))).encode()).hexdigest()


def repeat(_):
    results = {digest()}
    while not os.path.exists("stop"):
        results.add(digest())
    return results


expected = digest()
print("ready", flush=True)
if len(sys.argv) > 1:
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(repeat, range(2))) == [{expected}] * 2
    print("undisturbed")
