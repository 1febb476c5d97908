"""Each call has its own copy of its function's object and of its arguments, as they were."""


def test_a_partial_and_a_method_start_afresh_for_each_item(same):
    same("""
        import functools
        def run(settings, _):
            settings["scale"] *= 2
            return settings["scale"]
        class Model:
            def __init__(self): self.scale = 1
            def run(self, _):
                self.scale *= 2
                return self.scale
            __call__ = run
        def main():
            with Pool() as pool:
                for function in [functools.partial(run, {"scale": 1}), Model().run, Model()] * 2:
                    print(set(pool.map(function, range(500))))
                    print({pool.submit(function, 0).result() for _ in range(20)})
    """)


def test_a_chunk_shares_one_copy(same):
    same("""
        import functools
        def count(seen, item):
            seen.append(item)
            return len(seen)
        def main():
            with Pool() as pool:
                print(list(pool.map(functools.partial(count, []), range(10), chunksize=4)))
    """)


def test_a_result_is_taken_before_the_next_call_changes_it(same):
    same("""
        ROW, BUFFER = {}, bytearray(1)
        def parse(number):
            ROW["number"] = number
            return ROW
        def fill(number):
            BUFFER[0] = number % 256
            return BUFFER
        def main():
            with Pool() as pool:
                print([row["number"] for row in pool.map(parse, range(1000))])
                print([it[0] for it in pool.map(fill, range(1000))])
    """)


def test_items_and_results_share_no_object(same):
    same("""
        EMPTY = []
        def grow(item):
            item.append(0)
            return len(item)
        def empty(_): return EMPTY
        def main():
            with Pool() as pool:
                print(set(pool.map(grow, [[]] * 2000)), set(pool.map(grow, [bytearray()] * 2000)))
                results = list(pool.map(empty, range(2000)))
                print(len(set(map(id, results))))
    """)


def test_one_value_keeps_its_shape_and_its_exact_types(same):
    same("""
        import collections, enum, fractions
        class Text(str): pass
        class Level(enum.IntEnum): LOW = 1
        Pair = collections.namedtuple("Pair", "a b")
        def echo(value): return value
        def is_shared(first, second): return first is second
        def main():
            inner, loop, deep = [1], [], 0
            loop.append(loop)
            for _ in range(40): deep = [deep]
            values = [
                None, True, 0, -1, 2**63 - 1, -2**63, 2**63, 10**40, -0.0, float("inf"), float("nan"),
                1j, "", "é\\U0001f426", "\\udc80", b"\\0\\xff", (), [], {}, (1, [2.5, {"a": (None,)}]),
                {1: 1, True: 2, (1, 2): 3}, {3}, frozenset([4]), range(3), Text("a"), Level.LOW,
                Pair(1, 2), collections.OrderedDict(a=1), fractions.Fraction(1, 3), deep,
                "x" * 254, "x" * 255, "x" * 70_000, list(range(20_000)),
            ]
            with Pool() as pool:
                for value in pool.map(echo, values * 20):
                    print(type(value), ascii(value)[:200], len(repr(value)))
                for both, own in pool.map(echo, [([inner, inner], loop)] * 100):
                    print(both[0] is both[1], own[0] is own)
                print(set(pool.map(is_shared, [inner] * 100, [inner] * 100)))
    """)


def test_a_generator_is_read_before_map_returns(same):
    same("""
        def main():
            maps = []
            with Pool() as pool:
                for k in (1, 2):
                    maps.append(pool.map(abs, (k for _ in range(5000))))
                print([sum(it) for it in maps])
    """)


def test_an_error_of_the_input_comes_from_map_and_earlier_items_still_run(same):
    same("""
        def note(path): open(path, "w").close()
        def paths():
            yield from (f"{os.environ['FOLDER']}/call{number}" for number in range(3))
            raise KeyError
        def main():
            with Pool() as pool:
                try: pool.map(note, paths())
                except KeyError: print("raised")
            print(sorted(name for name in os.listdir() if name.startswith("call")))
    """)


def test_an_input_can_wait_for_the_calls_of_its_earlier_items(same):
    same("""
        def note(path): open(path, "w").close()
        def paths():
            for number in range(3):
                yield (path := f"{os.environ['FOLDER']}/call{number}")
                while not os.path.exists(path): time.sleep(0.01)
        def main():
            with Pool() as pool:
                print(list(pool.map(note, paths())))
    """)


def test_arrays_can_be_changed_and_the_callers_are_not(same):
    same("""
        import numpy as np, pandas as pd
        def double(array):
            array *= 2
            return array
        def main():
            with Pool() as pool:
                for size in (10, 500_000):
                    ones = np.ones(size)
                    # From 3.14, the standard pool's copy of a read-only array is read-only too.
                    view = pd.Series(ones).to_numpy(copy=sys.version_info >= (3, 14))
                    arrays = [view, ones, ones, ones[::2], np.ones((size, 2), order="F")]
                    for array in [*pool.map(double, arrays), pool.submit(double, arrays[0]).result()]:
                        array += 1
                        print(array.sum(), array.flags.f_contiguous)
                    print(ones.sum())
    """)


def test_a_default_argument_and_a_cache_last_from_call_to_call(same):
    same("""
        import functools
        CALLS = 0
        @functools.cache
        def load(): return []
        def count(seen=[]):
            global CALLS
            CALLS += 1
            seen.append(0), load().append(0)
            count.calls = getattr(count, "calls", 0) + 1
            return CALLS, len(seen), len(load()), count.calls
        def other(): return CALLS
        def main():
            with Pool(1) as pool:
                for _ in range(12):
                    print(pool.submit(count).result(), pool.submit(other).result())
    """)


def test_random_draws_differ(same):
    same("""
        import random as module, uuid
        from random import random, randrange
        class Walker:
            def step(self): return random()
        def draw(_): return randrange(10**15), module.random(), uuid.uuid4()
        def seeded(seed):
            module.seed(seed)
            return random()
        def main():
            with Pool() as pool:
                print(len({pool.submit(Walker().step).result() for _ in range(200)}))
                print([len(set(it)) for it in zip(*pool.map(draw, range(200)))])
                print(list(pool.map(seeded, range(5))))
    """)


def test_arrays_of_other_kinds(same):
    same("""
        import array, numpy as np, pandas as pd
        class Tagged(array.array): pass
        class Unit(np.ndarray): pass
        def describe(value): return type(value).__name__, getattr(value, "tag", None), str(value)[:200], value
        def grow(values):
            values += 1
            return values.flags.aligned
        def main():
            tagged, big = Tagged("d", [1]), np.arange(300_000.0)
            tagged.tag = "kept"
            values = [
                tagged, big.view(Unit), np.ma.masked_less(big, 2), big.astype(">f8"), big.astype("M8[s]"),
                np.broadcast_to(big[:3], (2, 3)), np.array([1, "a"], object), np.float32(1), np.zeros((0, 2)),
                np.zeros(200_000, "i1,f8"), pd.DataFrame({"a": big, "b": "x"}), bytearray(2 << 20),
            ]
            with Pool() as pool:
                for *seen, back in pool.map(describe, values):
                    print(seen, describe(back)[:3], getattr(back, "dtype", None))
                print(list(pool.map(grow, [np.zeros(5), big])))
    """)


def test_reducers_that_the_program_registers(same):
    same(
        """
        import copyreg, multiprocessing.reduction, threading
        class First:
            def __init__(self, copies=0): self.copies, self.lock = copies, threading.Lock()
        class Second(First): pass
        def reduce(value): return type(value), (value.copies + 1,)
        copyreg.pickle(First, reduce)
        multiprocessing.reduction.ForkingPickler.register(Second, reduce)
        def echo(value): return value
        def main():
            with Pool() as pool:
                print([it.copies for it in pool.map(echo, [First(), Second()])])
    """,
        leave_out=["notebook"],
    )


def test_a_generator_of_the_top_level_repeats_in_each_process_and_then_goes_on(same):
    same("""
        import numpy as np, random
        NUMPYS, OWN = np.random.default_rng(1), random.Random(1)
        def draw(_): return int(NUMPYS.integers(1000)), OWN.randrange(1000)
        def main():
            for _ in range(2):
                with Pool(1) as pool:
                    print(list(pool.map(draw, range(3))), [pool.submit(draw, 0).result() for _ in range(12)])
    """)
