"""Top-1 and top-5 accuracy, from folders that are named by class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError
from enginesmith.common.evaluation.accuracy import Accuracy, Finder, split_of
from enginesmith.common.evaluation.classes import class_numbers
from enginesmith.common.inputs.images import image_files, read_bytes


def classification_accuracy(find: Finder, labels: Sequence[str], data: Path) -> Accuracy:
    top = split_of(data)
    folders = [p for p in top.glob("[!.]*") if p.is_dir() and p.name != "__MACOSX"]
    if not folders:
        raise InputError(
            f"For a classifier --data holds a folder for each class, and {data} does not."
        )
    numbers = class_numbers([folder.name for folder in folders], labels, top)
    truths = {
        file: numbers[f.name] for f in sorted(folders) for file in image_files([f], recursive=True)
    }
    ranks = []
    for file in progress.track(truths, "Classifying"):
        chances = find(read_bytes(file))
        assert isinstance(chances, np.ndarray)
        if truths[file] >= len(chances):
            raise InputError(
                f"{file} is of class {truths[file]}, and the model has {len(chances)}."
            )
        ranks.append(np.argsort(-chances, kind="stable").tolist().index(truths[file]))
    values = {f"top{k}": float(np.mean(np.array(ranks) < k)) for k in (1, 5) if k < len(chances)}
    return Accuracy.on(list(truths), values)
