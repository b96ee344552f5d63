"""Damages each family's right files many times, and counts what the gates let through."""

import argparse
from collections.abc import Iterator

from enginesmith.tests.mutation.campaign import mutants
from enginesmith.tests.mutation.families import FAMILIES
from enginesmith.tools.benchmarks.measuring import Row, scratch_folder, show


def rows() -> Iterator[Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--count", type=int, default=48, help="for each file (%(default)s)")
    args = parser.parse_args()
    for name in args.families:
        with scratch_folder() as folder:
            found = [m for s in FAMILIES[name](folder) for m in mutants(s, args.count, folder)]
        yield {
            "family": name,
            "damaged files": len(found),
            "past the task's limit": sum(mutant.matters for mutant in found),
            "passed all the same": "; ".join(m.what for m in found if m.escaped) or 0,
        }


if __name__ == "__main__":
    show(rows())
