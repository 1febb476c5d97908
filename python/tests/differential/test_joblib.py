"""The joblib backend, beside joblib's default."""

HEAD = """
        import numpy as np
        from joblib import Parallel, delayed
"""


def test_writes_to_a_memmap_arrive(same):
    same(
        HEAD
        + """
        def write(out, index): out[index] = index + 1
        def main():
            out = np.memmap("out", "i4", "w+", shape=(3, 4))
            with backend():
                for view in (out[0], out.T[:, 1], np.asarray(out)[2]):
                    Parallel()(delayed(write)(view, index) for index in range(4))
            print(out.tolist())
        """,
        refusal="read-only",
        leave_out=["spawn"],
    )


def test_globals_are_as_they_were_when_the_loop_began(same):
    same(
        HEAD
        + """
        SEEN = []
        def work(x): return x * RATE
        def main():
            global RATE
            with backend():
                for RATE in (2, 3):
                    print(Parallel()(delayed(work)(x) for x in range(5)))
                    print(list(Parallel(return_as="generator")(delayed(lambda: RATE)() for _ in "ab")))
        """,
        leave_out=["spawn"],
    )


def test_the_limit_on_threads_and_an_initializer(same):
    same(
        HEAD
        + """
        def start(value): os.environ["STARTED"] = value
        def read(): return os.getenv("OMP_NUM_THREADS"), os.getenv("STARTED")
        def main():
            with backend(inner_max_num_threads=3):
                print(Parallel(initializer=start, initargs=("yes",))(delayed(read)() for _ in "ab"))
        """,
        leave_out=["spawn"],
    )


def test_an_exception_and_then_another_loop(same):
    same(
        HEAD
        + """
        def inner(count): return sum(Parallel(2)(delayed(abs)(-x) for x in range(count)))
        def main():
            with backend():
                try: Parallel()(delayed(divmod)(1, x) for x in range(-50, 50))
                except ZeroDivisionError: print("raised")
                print(Parallel()(delayed(inner)(count) for count in (3, 4)))
        """,
        leave_out=["spawn"],
    )
