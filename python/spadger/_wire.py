"""The bytes between an executor and its workers' processes, within the framed protocol.

Both ends must have the same `FORMAT`. Raise it in any release that changes this form, or the
functions of this package that pickles name.

A call is `CALL`, and then three pickles: its function, the results of the futures among its
arguments (if there are any), and its arguments. A batch has a token and its items as its arguments.
Its items and its results are *records*, which `python/src/records.rs` reads and writes.

An answer is a byte and that many more, which sum up its exception for the library to judge the
worker by. Then come `ANSWER`, the exception (if there was one), a path (likewise), and the result.
A batch may have fewer results than items. Its exception is that of the next item, or its path is the
file that has that item's result, and the rest were not begun.

A large result is written to a file as a *stowed* value. A local process gives the caller its path. On
a fleet it gives the worker its name, and the stowed value is then the whole answer.

While a call runs, its process may send *notes*, each of which starts with a byte for its kind.
"""

import pickle
import struct

FORMAT = 3
PICKLE_PROTOCOL = 5
# Whether the standard pool's copy of a read-only array can be written to, as it can before 3.14.
COPIES_ARE_WRITABLE = pickle.DEFAULT_PROTOCOL < PICKLE_PROTOCOL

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
# In place of its positional arguments, it has a list of them, and where in that its inputs go.
PLACES = 32

# How many results there are, and the lengths of the exception and of the path.
ANSWER = struct.Struct("<IIH")
# How an answer starts that has one result and nothing else, as nearly all do.
PLAIN_ANSWER = b"\0" + ANSWER.pack(1, 0, 0)
# How one starts that names a file for the worker to take.
IN_FILE = b"\0\xff\xff\xff\xff"

# The kinds of note. The first two have what the call has printed.
STDOUT, STDERR = 1, 2
# The batch will end with the item that it is on. `COUNT` results follow, which its answer leaves out.
SLOW = 3
COUNT = struct.Struct("<I")

# A pickle of a log record, and the part that comes before it if it is too long for one note.
LOG, LOG_START = 4, 5
# The globals of `__main__` that its large result may name, with spaces between.
NAMES = 6
# The most that one note has.
NOTE_BYTES = 256 << 10

# A stowed value starts with `STOWED_MARK`, whether it may have classes that travel by value, and how
# many parts it has. Then come their sizes, and each part at the next multiple of `ALIGNMENT`. The first
# is a pickle, and the rest are that pickle's buffers.
STOWED = struct.Struct("<5s?I")
STOWED_MARK = b"\0\xfe\xff\xff\xff"
ALIGNMENT = 64
# A result of this size is stowed. So is an argument, if its call is local.
FILE_BYTES = 256 << 10

# In a process's scratch folder, this has the file `SETUP` and the blobs that it names.
SETUP_FOLDER = ".spadger"
SETUP = "setup"

# Values of these types are immutable, and plain `pickle` is right for them and much faster.
SCALARS = frozenset({int, float, complex, bool, str, bytes, type(None)})
# Those whose pickles are short.
NUMBERS = SCALARS - {str, bytes}

# What cloudpickle has a pickle call, to fill in a class that travels by value.
CLASS_SETTER = "_class_setstate"
CLASS_SETTER_BYTES = CLASS_SETTER.encode()
