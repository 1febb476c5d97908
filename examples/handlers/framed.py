"""A framed handler: spadger run --framed-handler score='python3 framed.py' ::: 9 x"""

import math


def score(data: bytes) -> bytes:
    """Whatever is slow to import or to load goes above, and is paid for once."""
    return str(math.sqrt(float(data))).encode()


with open(3, "rb") as calls, open(4, "wb") as answers:
    answers.write(b"ready\n")
    answers.flush()
    for header in calls:
        number, length = header.split()
        try:
            status, output = b"ok", score(calls.read(int(length)))
        except ValueError as error:
            status, output = b"error", str(error).encode()
        answers.write(b"%s %s %d\n%s" % (number, status, len(output), output))
        answers.flush()
