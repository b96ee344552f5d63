"""Gives each site one of its options, so that one sum is least and others stay within bounds.

The sums are of terms, which count only under some choices. That is an integer linear program.
"""

import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, sparse

from enginesmith.common.base.hush import hushed

Condition = Sequence[tuple[Any, Collection[Any]]]  # Each of these sites has such an option.
Options = Mapping[Any, Sequence[Any]]

# Errors and costs are estimates, so proving the last few per cent of an optimum is time lost.
_GAP, _MOST_BRANCHES = 0.03, 200


@dataclass(frozen=True)
class Term:
    """Counts once if any of its conditions holds. No weight is negative."""

    weight: float
    when: Sequence[Condition]

    def counts(self, choice: Mapping[Any, Any]) -> bool:
        return any(all(choice[site] in some for site, some in each) for each in self.when)


def total(terms: Iterable[Term], choice: Mapping[Any, Any]) -> float:
    return sum(term.weight for term in terms if term.counts(choice))


def solve(
    options: Options, least: Sequence[Term], bounds: Sequence[tuple[Sequence[Term], float]] = ()
) -> dict[Any, Any] | None:
    """None if no choice keeps the sums within their `bounds`."""
    program, first = _Program(options), {site: some[0] for site, some in options.items()}
    objective, fixed = program.linear(least)
    for terms, bound in bounds:
        row, spent = program.linear(terms)
        if spent > bound:
            return None
        room = max(bound - spent, 1e-30)
        program.rows.append(({c: min(w / room, 2) for c, w in row.items()}, -math.inf, 1))
    if not program.chosen:
        return first
    # The gap is to be a share of what the choice changes, so the first options' sum is taken off.
    unit = float(np.median(list(objective.values()) or [1]))
    costs = np.zeros(program.columns + 1)
    costs[list(objective)] = np.minimum(np.array(list(objective.values())) / unit, 1e9)
    costs[-1] = (fixed - total(least, first)) / unit
    program.rows.append(({program.columns: 1}, 1, 1))
    with hushed():
        found = optimize.milp(
            costs,
            constraints=program.constraints(),
            integrality=np.arange(len(costs)) < len(program.chosen),
            bounds=optimize.Bounds(0, 1),
            options={"mip_rel_gap": _GAP, "node_limit": _MOST_BRANCHES},
        )
    if found.x is None:
        return None
    return first | dict(pair for pair, column in program.chosen.items() if found.x[column] > 0.5)


class _Program:
    """A column is 1 if a site has an option, or else if a term counts."""

    def __init__(self, options: Options) -> None:
        self._options = options
        free = {site: some for site, some in options.items() if len(some) > 1}
        pairs = ((site, option) for site, some in free.items() for option in some)
        self.chosen = {pair: column for column, pair in enumerate(pairs)}
        self.columns = len(self.chosen)
        self.rows: list[tuple[dict[int, float], float, float]] = [
            ({self.chosen[site, option]: 1 for option in some}, 1, 1) for site, some in free.items()
        ]
        self._made: dict[object, int] = {}

    def linear(self, terms: Iterable[Term]) -> tuple[dict[int, float], float]:
        """The weight of each column, and that of the terms which always count."""
        row: dict[int, float] = {}
        fixed = 0.0
        for term in (term for term in terms if term.weight):
            when = sorted({c for c in map(self._open, term.when) if c is not None})
            if () in when:
                fixed += term.weight
            elif when:
                is_plain = len(when) == len(when[0]) == 1
                for column in when[0][0] if is_plain else [self._column(tuple(when))]:
                    row[column] = row.get(column, 0) + term.weight
        return row, fixed

    def constraints(self) -> optimize.LinearConstraint:
        rows, low, high = zip(*self.rows, strict=True)
        entries = [(i, column, w) for i, row in enumerate(rows) for column, w in row.items()]
        down, across, weights = zip(*entries, strict=True)
        matrix = sparse.coo_array((weights, (down, across)), (len(rows), self.columns + 1))
        return optimize.LinearConstraint(matrix, low, high)

    def _open(self, condition: Condition) -> tuple[tuple[int, ...], ...] | None:
        """For each site that it depends on, the columns that meet it. None if it cannot hold."""
        left: dict[Hashable, list[Any]] = {}
        for site, some in condition:
            left[site] = [
                option for option in left.get(site, self._options[site]) if option in some
            ]
        if not all(left.values()):
            return None
        undecided = ((s, some) for s, some in left.items() if len(some) < len(self._options[s]))
        return tuple(sorted(tuple(self.chosen[s, o] for o in some) for s, some in undecided))

    def _column(self, when: Sequence[Sequence[Sequence[int]]]) -> int:
        if when not in self._made:
            own = self._made[when] = self.columns
            self.columns += 1
            for sites in when:
                row = {column: 1.0 for columns in sites for column in columns}
                self.rows.append((row | {own: -1}, -math.inf, len(sites) - 1))
        return self._made[when]
