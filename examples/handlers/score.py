"""A handler: spadger run --handler score='python3 score.py' ::: 3 4.5 x"""

import math
import sys


def score(text: str) -> float:
    """Whatever is slow to import or to load goes above, and is paid for once."""
    return math.sqrt(float(text))


for line in sys.stdin:
    try:
        print("ok", score(line.removesuffix("\n")), flush=True)
    except ValueError as error:
        print("error", error, flush=True)
