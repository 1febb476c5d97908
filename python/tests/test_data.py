import os
import pickle

import numpy
import pytest


def mapping_of(array):
    """The inode of the file that holds an array."""
    with open("/proc/self/maps") as maps:
        for line in maps:
            addresses, _, _, _, inode, *_ = line.split()
            start, end = (int(address, 16) for address in addresses.split("-"))
            if start <= array.ctypes.data < end:
                return int(inode)


def test_shared_arrays_are_mapped_read_only(pool):
    big = numpy.arange(1_000_000.0)
    table = pool.share({"big": big, "strided": big[::3], "small": big[:2], "name": "t"})
    big[:] = 0

    def look(table):
        arrays = [table["big"], table["strided"], table["small"]]
        return [(array[-1], array.flags.writeable, mapping_of(array) > 0) for array in arrays]

    expected = [(999_999, False, True), (999_999, False, True), (1, False, True)]
    assert pool.submit(look, table).result() == expected


def test_a_shared_value_works_in_a_closure_a_map_and_another(pool):
    words = pool.share(["a", "b", "c"])
    nested = pool.share({"words": words})
    assert list(pool.map(lambda index: words[index], range(3))) == ["a", "b", "c"]
    assert pool.submit(lambda both: both[0]["words"], [nested]).result() == ["a", "b", "c"]
    with pytest.raises(TypeError, match="spadger.Executor"):
        pickle.dumps(words)


def test_an_initializer_can_be_given_a_shared_value(executor):
    with executor() as first:
        text = first.share("shared")
    with executor(initializer=lambda text: os.environ.update(TEXT=text), initargs=[text]) as pool:
        assert pool.submit(os.getenv, "TEXT").result() == "shared"


def test_a_large_array_argument_is_the_calls_own(pool):
    def increment(array):
        array += 1
        return array

    array = numpy.zeros(1_000_000)
    for future in [pool.submit(increment, array) for _ in range(4)]:
        assert (future.result() == 1).all()


def test_large_arguments_and_results_need_no_sharing(pool):
    data = os.urandom(20_000_000)
    assert pool.submit(bytes.upper, data).result() == data.upper()
    arrays = [numpy.full(140_000, number) for number in range(70)]
    assert pool.submit(lambda arrays: sum(each[0] for each in arrays), arrays).result() == 2415


def test_a_large_result_that_many_calls_take_is_held_once(output_of):
    text = """
        with spadger.Executor(2) as pool:
            large = pool.submit(os.urandom, 20_000_000)
            print({it.result() for it in [pool.submit(len, large) for _ in range(150)]})
        print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) < 400_000)
    """
    assert output_of(text) == "{20000000}\nTrue\n"
