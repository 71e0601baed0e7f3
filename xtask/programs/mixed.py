"""Mixed work for the benchmark. Usage: mixed.py SECONDS"""

import ast
import collections
import difflib
import json
import re
import sys
import time
from pathlib import Path


def one_round(text: str) -> int:
    words = re.findall(r"\w+", text)
    counts = collections.Counter(word.lower() for word in words)
    restored = json.loads(json.dumps(counts))
    ranked = sorted(restored.items(), key=lambda pair: (-pair[1], pair[0]))
    report = "\n".join(f"{word:>20} {count / len(words):.5f}" for word, count in ranked)
    compile(ast.parse(text), "mixed", "exec")
    similarity = difflib.SequenceMatcher(None, words[:1500], words[700:2200]).ratio()
    return len(report) + len(str(3**4000)) + int(similarity * sum(n * n for n in range(20000)))


def main() -> None:
    text = Path(difflib.__file__).read_text(encoding="utf-8")
    while time.process_time() < float(sys.argv[1]):
        one_round(text)


if __name__ == "__main__":
    main()
