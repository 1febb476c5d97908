"""The bytes between an executor and its workers' processes, within the framed protocol.

Both ends must have the same `FORMAT`. Raise it in any release that changes this form, or the
functions of this package that pickles name.

A call is `CALL`, and then three pickles: its function, the results of the futures among its
arguments (if there are any), and its arguments. A batch has a token and its items as its arguments.
Its items and its results are *records*, which `python/src/records.rs` reads and writes.

An answer is a byte and that many more, which sum up its exception for the library to judge the
worker by. Then come `ANSWER`, the exception (if there was one), and the result. A batch may have
fewer results than items. Its exception is that of the next item, and the rest were not begun.

While a call runs, its process may send *notes*, each of which starts with a byte for its kind.
"""

import struct

FORMAT = 3
PICKLE_PROTOCOL = 5

# Flags, and the lengths of the first two pickles.
CALL = struct.Struct("<BQQ")
# The process may keep the function for later calls.
KEEP = 1
BATCH = 2
# Each item of the batch is a tuple of arguments.
STAR = 4
# Each item of the batch gets a copy of the function.
COPY = 8
# It asks what a batch had done when its process was killed. It has only that batch's token.
SALVAGE = 16

# How many results there are, and the length of the exception.
ANSWER = struct.Struct("<II")
# How an answer starts that has one result and nothing else, as nearly all do.
PLAIN_ANSWER = b"\0" + ANSWER.pack(1, 0)

# The kinds of note. The first two have what the call has printed.
STDOUT, STDERR = 1, 2
# The batch will end with the item that it is on. `COUNT` results follow, which its answer leaves out.
SLOW = 3
COUNT = struct.Struct("<I")

# A stowed value starts with the length of a pickle of `(data, sizes of its buffers)`. Each buffer
# follows, at the next multiple of `ALIGNMENT`.
STOWED = struct.Struct("<Q")
ALIGNMENT = 64

# In a process's scratch folder, this has the file `SETUP` and the blobs that it names.
SETUP_FOLDER = ".spadger"
SETUP = "setup"

# Values of these types are immutable, and plain `pickle` is right for them and much faster.
SCALARS = frozenset({int, float, complex, bool, str, bytes, type(None)})

# What cloudpickle has a pickle call, to fill in a class that travels by value.
CLASS_SETTER = "_class_setstate"
CLASS_SETTER_BYTES = CLASS_SETTER.encode()
