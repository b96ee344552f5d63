"""Runs the tests of one module, so that no test file can pass by forgetting its `main`."""

import atexit
import gc
import importlib
import sys
import unittest

from absl.testing import absltest

if __name__ == "__main__":
    atexit.register(gc.freeze)  # It spares the collections at the end.
    gc.set_threshold(50_000, 20, 20)  # As the command has it
    module = importlib.import_module(sys.argv.pop(1))
    if not unittest.defaultTestLoader.loadTestsFromModule(module).countTestCases():
        sys.exit(f"{module.__name__} has no tests")
    absltest.main(module=module)
