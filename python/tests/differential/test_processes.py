"""How processes start and end, and what they can share with their caller."""


def test_files_are_closed_as_a_process_exits(same):
    same("""
        import multiprocessing.util
        def start(folder):
            global LOG
            LOG = open(f"{folder}/log{os.getpid()}", "w")
            multiprocessing.util.Finalize(None, LOG.close, exitpriority=1)
        def work(number): print(number, file=LOG)
        def main():
            with Pool(initializer=start, initargs=[os.getcwd()]) as pool:
                list(pool.map(work, range(100)))
            print(sum(len(open(it).readlines()) for it in os.listdir() if it.startswith("log")))
    """)


def test_atexit_and_threads_finish_before_shutdown_returns(same):
    same(
        """
        import atexit, threading
        def write(path):
            time.sleep(0.2)
            open(path, "w").close()
        def work(folder):
            atexit.register(write, f"{folder}/end-atexit")
            threading.Thread(target=write, args=[f"{folder}/end-thread"]).start()
        def main():
            with Pool() as pool:
                pool.submit(work, os.getcwd()).result()
            print(sorted(it for it in os.listdir() if it.startswith("end")))
        """,
        leave_out=["fork"],
    )


def test_what_an_initializer_makes_is_kept(same):
    same("""
        CACHE = None
        def start():
            global CACHE
            CACHE = {}
        def work(key):
            CACHE[key] = key
            return len(CACHE)
        def main():
            with Pool(1, initializer=start) as pool:
                print([pool.submit(work, key).result() for key in range(30)])
    """)


def test_an_initializer_that_fails_breaks_the_pool(same):
    same("""
        from concurrent.futures.process import BrokenProcessPool
        def main():
            with Pool(initializer=int, initargs=["x"]) as pool:
                print(isinstance(pool.submit(abs, 1).exception(), BrokenProcessPool))
    """)


def test_max_tasks_per_child(same):
    same(
        """
        import collections
        def pid(_): return os.getpid()
        def main():
            with Pool(1, max_tasks_per_child=3) as pool:
                print(list(collections.Counter(pool.submit(pid, 0).result() for _ in range(7)).values()))
            with Pool(1, max_tasks_per_child=1) as pool:
                print(len(set(pool.map(pid, range(5)))))
        """,
        leave_out=["fork"],
    )


def test_processes_can_be_told_apart(same):
    same("""
        import multiprocessing
        def meet(folder):
            open(f"{folder}/{os.getpid()}", "w").close()
            while len(os.listdir(folder)) < 2: time.sleep(0.01)
            own = multiprocessing.current_process()
            return own.name, own._identity, own.pid == os.getpid(), multiprocessing.parent_process() is None
        def main():
            os.mkdir("met")
            with Pool() as pool:
                first, second = pool.map(meet, [os.path.abspath("met")] * 2)
            print(first[0] != second[0] != "MainProcess", first[1] != second[1], first[2:])
    """)


def test_a_managers_objects(same):
    same(
        """
        def work(queue, table, lock, key):
            with lock: table[key] = key
            queue.put(key)
        def main():
            with CONTEXT.Manager() as manager, Pool() as pool:
                shared = manager.Queue(), manager.dict(), manager.Lock()
                for future in [pool.submit(work, *shared, key) for key in range(5)]: future.result()
                print(sorted(shared[0].get() for _ in range(5)), sorted(shared[1].values()))
        """,
        refusal="cannot be sent to a fleet",
    )


def test_locks_values_and_queues_in_initargs(same):
    same(
        """
        def start(*shared):
            global LOCK, COUNT, ARRAY, QUEUE, EVENT
            LOCK, COUNT, ARRAY, QUEUE, EVENT = shared
        def work(index):
            with LOCK: COUNT.value += 1
            with ARRAY.get_lock(): ARRAY[index % 2] += index
            QUEUE.put(index)
            EVENT.set()
        def main():
            shared = CONTEXT.Lock(), CONTEXT.Value("i"), CONTEXT.Array("d", 2), CONTEXT.Queue(), CONTEXT.Event()
            with Pool(initializer=start, initargs=shared) as pool:
                list(pool.map(work, range(200)))
                print(shared[1].value, shared[2][:], sum(shared[3].get() for _ in range(200)), shared[4].wait(5))
        """,
        refusal="cannot be sent to a fleet",
    )


def test_a_lock_as_an_argument_is_refused(same):
    same(
        """
        def main():
            with Pool() as pool:
                error = pool.submit(id, CONTEXT.Lock()).exception()
                if "inheritance" not in str(error): raise error
                print(type(error))
        """,
        refusal="cannot be sent to a fleet",
    )


def test_a_pipe_as_an_argument(same):
    same(
        """
        def work(end): end.send("hello")
        def main():
            ours, theirs = CONTEXT.Pipe()
            with Pool() as pool:
                pool.submit(work, theirs).result()
            print(ours.recv())
        """,
        refusal="cannot be sent to a fleet",
    )


def test_shared_memory_outlasts_the_pool(same):
    same(
        """
        from multiprocessing.shared_memory import SharedMemory
        def work(name, index):
            memory = SharedMemory(name)
            memory.buf[index] = index + 1
            memory.close()
        def main():
            memory = SharedMemory(create=True, size=4)
            with Pool() as pool:
                list(pool.map(work, [memory.name] * 4, range(4)))
            time.sleep(0.3)
            again = SharedMemory(memory.name)
            print(bytes(again.buf))
            memory.unlink()
        """,
        leave_out=["fleet"],
    )


def test_a_call_can_have_a_pool_of_its_own(same):
    same("""
        import asyncio, subprocess
        RATE = 3
        def scale(x): return RATE * x
        def outer(count):
            with Pool() as pool:
                return sum(pool.map(scale, range(count))), subprocess.getoutput("echo child")
        async def gather(pool):
            run = asyncio.get_running_loop().run_in_executor
            return await asyncio.gather(run(pool, outer, 3), run(pool, outer, 4))
        def main():
            with Pool() as pool:
                print(asyncio.run(gather(pool)))
    """)


def test_what_a_call_leaves_running_goes_on(same):
    same("""
        import subprocess
        def work(folder):
            script = "until [ -e go ]; do sleep 0.01; done; : > done"
            subprocess.Popen(["timeout", "30", "sh", "-c", script], cwd=folder, stdout=-3, stderr=-3, close_fds=True)
        def main():
            with Pool() as pool:
                pool.submit(work, os.getcwd()).result()
            time.sleep(0.2)
            open("go", "w").close()
            while not os.path.exists("done"): time.sleep(0.01)
            print("done")
    """)
