"""Loads transformers models strictly: no remote code unasked, and no weight left at random."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from enginesmith.common.base import progress
from enginesmith.common.base.digests import origin_of
from enginesmith.common.base.errors import EnginesmithError, InputError
from enginesmith.common.inputs.hub import commit_of, download, require_hub_well
from enginesmith.common.inputs.json_file import read_json_object


def load_config(source: str, trust_remote_code: bool = False, commit: str | None = None) -> Any:
    """The configuration of the model in a folder or a hub repository."""
    if Path(source).is_file():
        raise InputError(f"{source} is a file; give the model's folder, or its name on the hub.")
    is_local = Path(source).is_dir()
    path = Path(source, "config.json") if is_local else download(source, "config.json", commit)
    if not path.is_file():
        raise InputError(f"The folder {source} has no config.json, so it is not a saved model.")
    content = read_json_object(path)
    import transformers

    is_custom = (
        "auto_map" in content and content.get("model_type") not in transformers.CONFIG_MAPPING
    )
    if is_custom and not trust_remote_code:
        raise InputError(
            f"{source} brings Python code of its own, and none of it was run. If you trust "
            "it, pass --trust-remote-code."
        )
    with loading(source, "configuration"):
        return transformers.AutoConfig.from_pretrained(
            source, trust_remote_code=trust_remote_code, revision=commit
        )


def load_weights(
    auto_class: Any, source: str, config: Any, **options: Any
) -> tuple[Any, list[str]]:
    """The float32 model, and the names of the weights that the checkpoint lacks."""
    import torch

    with loading(source, "weights"), progress.task(f"Loading {source}"):
        model, found = auto_class.from_pretrained(
            source, config=config, dtype=torch.float32, output_loading_info=True, **options
        )
    state = model.state_dict()
    missing = [k for k in found["missing_keys"] if k in state and state[k].is_floating_point()]
    return model.eval(), sorted(missing)


def lacking_error(source: str, missing: list[str]) -> InputError:
    more = f" and {len(missing) - 4} more" if len(missing) > 4 else ""
    return InputError(
        f"The checkpoint {source} lacks {', '.join(missing[:4])}{more}, which would be left "
        "randomly initialised. Use a checkpoint that was trained for this task, or another task."
    )


def origin(source: str, config: Any, commit: str | None = None) -> str:
    if not Path(source).is_dir():
        revision = commit or getattr(config, "_commit_hash", None) or commit_of(source, None)
        return f"huggingface.co/{source}, revision {revision}"
    files = [p for p in sorted(Path(source).iterdir()) if p.suffix in (".safetensors", ".bin")]
    return "; ".join(map(origin_of, files))


@contextlib.contextmanager
def loading(source: str, what: str) -> Iterator[None]:
    try:
        yield
    except EnginesmithError:
        raise
    except Exception as error:  # transformers raises many kinds for a bad or missing file.
        require_hub_well(source, error)
        summary = " ".join(str(error).split())[:400]
        raise InputError(f"Cannot load the {what} of {source}: {summary}") from error
