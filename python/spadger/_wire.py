"""The bytes between an executor and its workers' processes, within the framed protocol.

Both ends must have the same `FORMAT`. Raise it in any release that changes this form, or the
functions of `_unpack` and `_errors` that pickles name.

A call is `CALL`, and then three pickles: its function, the results of the futures among its
arguments (if there are any), and its arguments. A batch has a list of items as its arguments.

An answer is a byte and that many more, which sum up its exception for the library to judge the
worker by. Then come `ANSWER`, what was printed on standard output and error, the exception (if
there was one), and the result. A batch's result is a list, which may be shorter than its items. If
one of them cannot be pickled, it is a pair: the results before that one, and the packed error.
"""

import struct

FORMAT = 2
PICKLE_PROTOCOL = 5

# Flags, and the lengths of the first two pickles.
CALL = struct.Struct("<BQQ")
# The process may keep the function for later calls.
KEEP = 1
BATCH = 2
# Each item of the batch is a tuple of arguments.
STAR = 4
# The function has classes by value. Loading any other pickle of those changes them.
HAS_CLASSES = 8

# How many results there are, and the lengths of the next three parts.
ANSWER = struct.Struct("<IQQI")
# How an answer starts that has one result and nothing else, as nearly all do.
PLAIN_ANSWER = b"\0" + ANSWER.pack(1, 0, 0, 0)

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
