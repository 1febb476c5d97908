"""Exceptions come back as themselves."""


def test_built_in_ones(same):
    same("""
        import json, subprocess
        def fail(kind):
            if kind == 0: open("/absent/file")
            if kind == 1: b"\\xff".decode()
            if kind == 2: json.loads("{")
            if kind == 3: subprocess.run(["false"], check=True)
            if kind == 4: sys.exit(3)
            if kind == 5: raise KeyboardInterrupt
            if kind == 6: import absent
            if kind == 7: compile("1 +", "text", "exec")
            if kind == 8: next(iter([]))
            error = ValueError(1, "two")
            error.add_note("noted")
            error.extra = [1]
            raise error
        def main():
            with Pool() as pool:
                for kind in range(10):
                    error = pool.submit(fail, kind).exception()
                    print(repr(error), vars(error), getattr(error, "errno", None), "fail" in str(error.__cause__))
                try: list(pool.map(fail, [8]))
                except RuntimeError as error: print(error)
    """)


def test_the_scripts_own(same):
    same("""
        class Refused(OSError):
            def __init__(self, *args):
                super().__init__(13, "refused", "path")
        class Coded(Exception):
            def __init__(self, code, text):
                super().__init__(code, text)
                self.code = code
        def fail(kind):
            raise [Refused(), Coded(1, "a"), ExceptionGroup("many", [Coded(2, "b"), Refused()])][kind]
        def give(): return Coded(3, "returned")
        def main():
            with Pool() as pool:
                refused, coded, group = (pool.submit(fail, kind).exception() for kind in range(3))
                print(type(refused) is Refused, refused.errno, refused.filename, refused)
                print(type(coded) is Coded, coded.code, repr(group), group.exceptions[1].errno)
                print(repr(pool.submit(give).result()))
    """)


def test_what_cannot_be_pickled_fails_only_its_call(same):
    same("""
        import threading
        def lock(): return threading.Lock()
        def main():
            with Pool() as pool:
                futures = [pool.submit(lock), pool.submit(id, threading.Lock()), pool.submit(abs, -1)]
                print([type(future.exception()) for future in futures])
    """)


def test_map_gives_the_results_before_an_exception(same):
    same("""
        def invert(x): return 1 / (x - 3000)
        def main():
            taken = []
            with Pool() as pool:
                try: taken.extend(pool.map(invert, range(4000)))
                except ZeroDivisionError: print(len(taken))
    """)
