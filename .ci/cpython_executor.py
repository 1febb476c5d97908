"""Runs CPython's own tests of executors on Spadger's. It needs Debian's libpython3.11-testsuite.

The tests that every kind of executor shares are run, but for `FailingInitializerMixin`, which reads
`_broken`. Those of one kind read its private attributes or pass `mp_context`, with one exception.
"""

import unittest
from typing import Any

from test import test_concurrent_futures as theirs

import spadger


def with_spadger(tests: type, **more: Any) -> type:
    names = {"executor_type": spadger.Executor, **more}
    return type(tests.__name__, (tests, theirs.ExecutorMixin, theirs.BaseTestCase), names)


def load_tests(loader: unittest.TestLoader, *_: object) -> unittest.TestSuite:
    classes = [
        with_spadger(theirs.InitializerMixin),
        with_spadger(theirs.ExecutorShutdownTest),
        with_spadger(theirs.WaitTests),
        with_spadger(theirs.AsCompletedTests),
        with_spadger(
            theirs.ExecutorTest,
            test_map_chunksize=theirs.ProcessPoolExecutorTest.test_map_chunksize,
        ),
    ]
    suite = unittest.TestSuite()
    for tests in classes:
        suite.addTests(tests(name) for name in loader.getTestCaseNames(tests))
    return suite


def run_script(*arguments: str, run: Any = theirs.assert_python_ok) -> Any:
    """Their scripts import the executor from the standard library."""
    theirs, ours = "from concurrent.futures import Executor", "from spadger import Executor"
    return run(*(argument.replace(theirs, ours) for argument in arguments))


if __name__ == "__main__":
    theirs.assert_python_ok = run_script
    unittest.main()
