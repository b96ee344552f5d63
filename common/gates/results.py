"""Keeps what a gate's runs gave, so that the next to need a result needs no run."""

from enginesmith.common.base.arrays import Arrays, Runner
from enginesmith.common.base.spool import Spool
from enginesmith.common.gates.inputs.independence import digest


class Results:
    """Those of one file."""

    def __init__(self) -> None:
        self._spool, self._known = Spool(), dict[object, Arrays]()

    def add(self, inputs: Arrays, outputs: Arrays) -> None:
        if (key := _key(inputs)) not in self._known:
            self._known[key] = self._spool.keep(outputs)

    def keeping(self, run: Runner) -> Runner:
        """No input is run twice."""

        def kept(inputs: Arrays) -> Arrays:
            if (outputs := self.get(inputs)) is None:
                self.add(inputs, outputs := run(inputs))
            return outputs

        return kept

    def get(self, inputs: Arrays) -> Arrays | None:
        return self._known.get(_key(inputs))


def _key(inputs: Arrays) -> object:
    return digest(inputs), *((name, array.shape) for name, array in inputs.items())
