"""Calls see the script's definitions, and what its top level has set."""

import sys

import pytest


def test_settings_of_the_standard_library(same):
    same("""
        import decimal, logging, warnings
        decimal.getcontext().prec = 5
        logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(levelname)s %(message)s")
        warnings.simplefilter("error", RuntimeWarning)
        sys.setrecursionlimit(3456)
        def work():
            logging.info("logged")
            try: warnings.warn("x", RuntimeWarning)
            except RuntimeWarning: return decimal.Decimal(1) / 3, sys.getrecursionlimit()
        def main():
            with Pool() as pool:
                print(pool.submit(work).result())
    """)


def test_settings_of_libraries(same):
    same(
        """
        import numpy as np, tuned
        np.seterr(all="raise")
        tuned.RATE = 7
        tuned.Options.depth = 3
        def work():
            try: np.float64(1) / 0
            except FloatingPointError: return tuned.read()
        def main():
            with Pool() as pool:
                print(pool.submit(work).result(), pool.submit(tuned.read).result())
        """,
        modules={
            "tuned": "RATE = 1\nclass Options: depth = 0\ndef read(): return RATE, Options.depth"
        },
    )


def test_any_call_of_the_top_level(same):
    same(
        """
        import copyreg, csv, registry
        csv.register_dialect("pipes", delimiter="|")
        registry.add("double", lambda x: 2 * x)
        @registry.handler
        def triple(x): return 3 * x
        def split(line): return next(csv.reader([line], "pipes"))
        def main():
            with Pool() as pool:
                print(list(pool.map(registry.call, ["double", "triple"])), pool.submit(split, "a|b").result())
        """,
        modules={
            "registry": """
                TABLE = {}
                add = TABLE.__setitem__
                def handler(function): return TABLE.setdefault(function.__name__, function)
                def call(name): return TABLE[name](5)
            """
        },
        leave_out=["notebook"],
    )


def test_options_of_the_interpreter(same, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    same(
        """
        import warnings
        def work():
            assert False
            try: warnings.warn("x")
            except UserWarning: return "raised", sys.flags.utf8_mode, sys.flags.optimize, hash("a")
        def main():
            with Pool() as pool:
                print(pool.submit(work).result())
        """,
        options=["-W", "error::UserWarning", "-O", "-X", "utf8"],
    )


def test_sentinels_are_themselves(same):
    same("""
        from dataclasses import MISSING
        from inspect import Parameter
        OWN = object()
        def work(value=MISSING, own=OWN):
            import dataclasses
            return value is MISSING is dataclasses.MISSING, own is OWN
        def is_empty(value): return value is Parameter.empty
        def main():
            with Pool() as pool:
                print(pool.submit(work).result(), pool.submit(is_empty, Parameter.empty).result())
    """)


def test_globals_that_no_code_names(same):
    same("""
        import pandas as pd
        LIMIT, FACTOR = 1, 4
        class Base: pass
        class First(Base): pass
        class Second(First): pass
        def step_one(): return "one"
        def work(name):
            rows = len(pd.DataFrame({"a": [1, 2, 3]}).query("a > @LIMIT"))
            kinds = [it.__name__ for it in Base.__subclasses__() + First.__subclasses__()]
            return rows, kinds, globals().get(name)(), eval("FACTOR + 1")
        def main():
            with Pool() as pool:
                print(pool.submit(work, "step_one").result())
    """)


def test_classes_are_the_same_on_both_sides(same):
    same("""
        import abc, dataclasses, enum, pickle, typing
        class Colour(enum.Enum): RED = 1
        class Shape(abc.ABC):
            kinds = []
            def __init_subclass__(cls): Shape.kinds.append(cls.__name__)
            @abc.abstractmethod
            def area(self): ...
        @dataclasses.dataclass(frozen=True, slots=True)
        class Square(Shape):
            side: int = 1
            tags: list = dataclasses.field(default_factory=list)
            def area(self): return self.side ** 2
            class Corner(typing.NamedTuple): x: int
        T = typing.TypeVar("T")
        class Box(typing.Generic[T]):
            def __init__(self, value): super().__init__(); self.value = value
        def work(shape, colour):
            copy = pickle.loads(pickle.dumps(shape))
            facts = isinstance(shape, Shape), copy == shape, colour is Colour.RED, dataclasses.asdict(shape)
            return facts, dataclasses.replace(shape, side=3), Square.Corner(1), colour, Box[int](2), Shape.kinds
        def main():
            with Pool() as pool:
                for _ in range(3):
                    facts, square, corner, colour, box, kinds = pool.submit(work, Square(2), Colour.RED).result()
                    print(facts, square == Square(3), type(corner) is Square.Corner, colour is Colour.RED)
                    print(type(box) is Box, kinds)
    """)


def test_globals_that_belong_to_a_process(same):
    same("""
        import contextvars, functools, logging, re, sqlite3, threading
        LOCK, LOCAL, LOG = threading.Lock(), threading.local(), logging.getLogger("own")
        USER = contextvars.ContextVar("user", default="nobody")
        WORD = re.compile("[a-z]+")
        @functools.singledispatch
        def kind(value): return "other"
        @kind.register
        def _(value: int): return "int"
        def work(value):
            with LOCK:
                LOCAL.value = value
                return USER.get(), LOCAL.value, kind(value), LOG.name, WORD.findall("a b")
        def main():
            with Pool() as pool:
                print(list(pool.map(work, [1, "a"])), list(pool.map(kind, [1, "a"])))
    """)


def test_globals_that_cannot_be_pickled(same):
    same(
        """
        import sqlite3
        DATABASE = sqlite3.connect(":memory:", check_same_thread=False)
        NUMBERS = (number for number in range(100))
        def work(): return DATABASE.execute("select 1 + 1").fetchone(), next(NUMBERS)
        def main():
            with Pool(1) as pool:
                print([pool.submit(work).result() for _ in range(3)])
        """,
        leave_out=["notebook"],
    )


def test_globals_that_refer_to_each_other(same):
    same("""
        ROWS = []
        TABLE = {"rows": ROWS}
        def add(row): ROWS.append(row)
        def read(): return TABLE, TABLE["rows"] is ROWS
        def both(): return add(2), read()
        def main():
            with Pool(1) as pool:
                print(pool.submit(both).result(), pool.submit(add, 1).result(), pool.submit(read).result())
    """)


def test_globals_that_refer_to_each_other_and_are_first_used_apart(same):
    same(
        """
        ROWS = []
        TABLE = {"rows": ROWS}
        def add(row): ROWS.append(row)
        def read(): return TABLE
        def main():
            with Pool(1) as pool:
                print(pool.submit(add, 1).result(), pool.submit(read).result())
    """,
        leave_out=["notebook"],
    )


def test_writes_to_a_global_memmap_arrive(same):
    same("""
        import numpy as np
        PATH = os.environ["FOLDER"] + "/out" if "FOLDER" in os.environ else "out"
        OUT = np.memmap(PATH, "i4", "r+" if os.path.exists(PATH) else "w+", shape=8)
        def write(index): OUT[index] = index + 1
        def main():
            with Pool() as pool:
                for index in range(8): pool.submit(write, index).result()
            print(OUT.tolist())
    """)


def test_decorators_submodules_and_recursion(same):
    same("""
        import functools, xml.etree.ElementTree, os.path
        def logged(function):
            @functools.wraps(function)
            def wrapper(*args): return "logged", function(*args)
            return wrapper
        @logged
        def tag(text): return xml.etree.ElementTree.fromstring(text).tag
        def even(n): return n == 0 or odd(n - 1)
        def odd(n): return n != 0 and even(n - 1)
        def main():
            with Pool() as pool:
                print(pool.submit(tag, "<a/>").result(), list(pool.map(even, range(4))))
    """)


def test_type_hints(same):
    same("""
        import typing
        class Row(typing.TypedDict):
            name: str
            next: "typing.Optional[Row]"
        Id = typing.NewType("Id", int)
        def work(key: Id = 0) -> list[Row]:
            return list(typing.get_type_hints(Row)), typing.get_type_hints(work)["key"] is Id
        def main():
            with Pool() as pool:
                print(pool.submit(work).result())
    """)


if sys.version_info >= (3, 12):

    def test_type_statements(same):
        same("""
            import typing
            type Vec = list[float]
            class Stack[T]:
                def top(self) -> T: return 1
            def first[T](values: Vec) -> T: return values[0], Stack().top(), Vec.__value__
            def main():
                with Pool() as pool:
                    print(pool.submit(first, [1.5]).result())
        """)


if sys.version_info >= (3, 14):

    def test_annotations_that_only_a_type_checker_can_read(same):
        same("""
            import dataclasses, typing
            if typing.TYPE_CHECKING:
                from absent import Frame
            @dataclasses.dataclass
            class Job:
                frame: Frame
            def work(job: Job, frame: Frame = None) -> Frame: return job
            def main():
                with Pool() as pool:
                    print(pool.submit(work, Job(1)).result())
        """)


@pytest.mark.parametrize("where", ["before", "after"])
def test_the_folder_and_the_variables_at_the_first_call(same, where):
    same(
        f"""
        def read(): return os.path.basename(os.getcwd()), os.environ.get("STAGE")
        def change():
            os.mkdir("inner"), os.chdir("inner")
            os.environ["STAGE"] = "two"
        def main():
            if {where == "before"}: change()
            with Pool() as pool:
                if {where == "after"}: change()
                print(pool.submit(read).result())
        """,
        leave_out=["fleet"],
    )


def test_variables_that_the_program_sets(same):
    same("""
        os.environ["EARLY"] = "1"
        def main():
            os.environ["LATE"] = "2"
            with Pool() as pool:
                print(list(pool.map(os.getenv, ["EARLY", "LATE"])))
    """)


def test_classes_that_are_hard_to_copy(same):
    same("""
        import enum, functools, pydantic
        class Mixin:
            def loud(self): return self.name.upper()
        class Tone(Mixin, enum.Enum): low = 1
        class Rights(enum.Flag): READ = 1; WRITE = 2
        class Registry(type):
            known = {}
            def __init__(cls, *args): Registry.known[cls.__name__] = cls
        class Lazy(metaclass=Registry):
            @functools.cached_property
            def size(self): return 3
            @functools.lru_cache
            def twice(self, x): return 2 * x
        class Model(pydantic.BaseModel):
            name: str = ""
            @pydantic.field_validator("name")
            @classmethod
            def strip(cls, name): return name.strip()
        def work(tone, rights, lazy, model):
            known = Registry.known["Lazy"] is Lazy
            return tone.loud(), rights, lazy.size, lazy.twice(2), known, Model(name=f" {model.name}b ")
        def main():
            with Pool() as pool:
                for _ in range(2):
                    print(pool.submit(work, Tone.low, Rights.READ | Rights.WRITE, Lazy(), Model(name="a")).result())
    """)


def test_a_module_that_looks_in_main(same):
    same(
        """
        import looking
        LIMIT = 5
        class Saved: pass
        def main():
            with Pool() as pool:
                print(pool.submit(looking.look).result())
        """,
        modules={
            "looking": """
                import os, pickle, sys
                def look():
                    main = sys.modules["__main__"]
                    loaded = pickle.loads(b"c__main__\\nSaved\\n.")
                    return main.LIMIT, loaded.__name__, os.path.basename(main.__file__)
            """
        },
        leave_out=["notebook"],
    )
