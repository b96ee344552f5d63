"""Spares a test the seconds that a large graph takes on inputs that it has run already."""

import contextlib
from collections.abc import Iterator
from unittest import mock

import onnxruntime

from enginesmith.common.gates.inputs.independence import digest


@contextlib.contextmanager
def remembered() -> Iterator[None]:
    """ONNX Runtime runs once for each set of inputs. It is only for tests of one graph."""
    run, known = onnxruntime.InferenceSession.run, {}

    def once(session, names, feed):
        if (key := digest(dict(sorted(feed.items())))) not in known:
            known[key] = run(session, names, feed)
        return [array.copy() for array in known[key]]

    with mock.patch.object(onnxruntime.InferenceSession, "run", once):
        yield
