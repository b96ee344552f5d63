"""Python rules that download nothing.

They keep rules_python's attribute names (`srcs`, `deps`, `data`, `main`), so a swap is an edit of
this file. Every locked package can be imported without a `deps` entry. A `data` file lies beside
the sources, as in the checkout.
"""

load(
    "//tools/python/private:rules.bzl",
    _py_binary = "py_binary",
    _py_library = "py_library",
    _py_test = "py_test",
)

py_binary = _py_binary
py_library = _py_library
py_test = _py_test

def py_package(name, deps = [], data = [], exclude = [], test_deps = [], test_data = [], **kwargs):
    """A library of a folder's sources, and a test target for each `*_test.py` beside them.

    Args:
      name: The library's name.
      deps: The libraries that it imports.
      data: The files that it reads.
      exclude: Patterns of sources that have targets of their own.
      test_deps: Libraries that only the tests import.
      test_data: Files that only the tests read.
      **kwargs: Passed to the library.
    """
    tests = native.glob(["**/*_test.py"], exclude = exclude, allow_empty = True)
    srcs = native.glob(["**/*.py"], exclude = tests + exclude)
    py_library(name = name, srcs = srcs, deps = deps, data = data, **kwargs)
    for test in tests:
        py_test(
            name = test.removesuffix(".py"),
            srcs = [test],
            deps = [name] + test_deps,
            data = test_data,
        )
