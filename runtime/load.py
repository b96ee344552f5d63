"""From a report, a graph or an engine to a model that runs."""

from collections.abc import Sequence
from pathlib import Path

from enginesmith.common.base.errors import EnginesmithError, InputError, StageError
from enginesmith.runtime.choices import Choice, choices
from enginesmith.runtime.kinds import Kind
from enginesmith.runtime.model import Model
from enginesmith.runtime.opening import open_engine, open_graph
from enginesmith.runtime.verification.passes import CachedPass, in_turn, place_of
from enginesmith.runtime.verification.vector_gate import NoVectorsError, VectorGate
from enginesmith.runtime.verified import FileSet
from enginesmith.trt import machine
from enginesmith.trt.engine_file import is_engine


def open_model(
    path: Path,
    device: str | None = None,
    backend: str = "auto",
    kinds: Sequence[Kind] = (),
    only_engines: bool = False,
) -> Model:
    """`backend` is for an engine, and `kinds` are the built-in models that it may be."""
    if device not in (None, "cpu", "cuda"):
        raise InputError(f"The device is 'cpu' or 'cuda', not {device!r}.")
    if not is_report(path):
        model = _lone(path, device, backend, kinds)
        model.kinds = kinds
        return model
    files = FileSet.whole_at(path)
    models = {}
    for name, part in files.parts.items():
        wanted = (choice for choice in choices(part) if choice.role == "engine" or not only_engines)
        models[name] = _best(
            part, [c for c in wanted if device in (None, c.device)], device, backend, kinds
        )
    name, last = models.popitem()
    return last.after(models, name)


def is_report(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _lone(path: Path, device: str | None, backend: str, kinds: Sequence[Kind]) -> Model:
    if is_engine(path):
        if device == "cpu":
            raise InputError(f"{path} has nothing that runs on cpu: an engine needs a GPU.")
        return open_engine(path, backend)
    if device or not machine.gpus():
        return open_graph(path, device or "cpu", kinds)
    try:
        return open_graph(path, "cuda", kinds)
    except EnginesmithError as error:
        model = open_graph(path, "cpu", kinds)
        model.notes = [f"Passed over {path.name} on cuda: {error}", *model.notes]
        return model


def _best(
    files: FileSet,
    wanted: Sequence[Choice],
    device: str | None,
    backend: str,
    kinds: Sequence[Kind],
) -> Model:
    if not wanted:
        raise InputError(f"{files.path} has nothing that runs on {device}: an engine needs a GPU.")
    gate, notes = VectorGate(files, kinds), list[str]()
    for choice in wanted:
        try:
            model = choice.open(backend, kinds)
            own = _require_pass(choice, model, gate, is_asked_for=device is not None)
        except NoVectorsError:
            raise
        except EnginesmithError as error:
            if len(wanted) == 1:
                raise
            notes.append(f"Passed over {choice.path.name} on {choice.device}: {error}")
            continue
        model.notes = [*notes, *own, *model.notes]
        return model
    nothing = f"No file of {files.path} runs on {device or 'this machine'}."
    raise StageError("\n  ".join([nothing, *notes]))


def _require_pass(
    choice: Choice, model: Model, vectors: VectorGate, is_asked_for: bool
) -> list[str]:
    """Runs the vectors unless the file has passed here. Returns notes."""
    files, cached = choice.files, CachedPass(choice.files, model)
    if place_of(model) in files.whole.places_of(choice.path.name) or cached:
        return []
    if choice.device == "cpu" and not files.whole.named("vectors"):  # It is its own reference.
        skipped = (g for g in files.report.gates if g.status == "not run" and g.name != "engine")
        return [f"Its gate never ran: {gate.compares} ({gate.reason})." for gate in skipped]
    with in_turn(cached.folder):
        if cached:  # Another loader has just done it.
            return []
        gate = vectors.judge(choice, model)
        if gate.status == "passed":
            return [*filter(None, [cached.keep()])]
    if gate.status == "failed":
        raise StageError(f"It fails its test vectors on {place_of(model)}: {gate.reason}.")
    has_better = choice.device == "cuda" and files.fp32 and files.fp32.exists()
    if has_better and not is_asked_for:
        raise StageError(
            f'It cannot be verified here: {gate.reason}. device="cuda" runs it as it is.'
        )
    return [f"It has not been verified here: {gate.reason}."]
