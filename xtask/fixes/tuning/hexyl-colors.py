"""Prints random bytes."""

import random
import sys

random.seed(1)
sys.stdout.buffer.write(random.randbytes(2_000_000))
