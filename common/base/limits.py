"""Input past these sizes is refused before it is read. Each is well above what users bring."""

from pathlib import Path

from enginesmith.common.base.errors import InputError

MAX_PIXELS = 150_000_000  # Above 100-megapixel phones and medium-format cameras.
USUAL_IMAGES = 32  # Of a dataset, as samples. Each costs a pass in every trial and gate.
MAX_NESTING = 16  # Of If and Loop bodies. Exporters rarely pass 3.
MAX_CHECKPOINT_BYTES = 16 * 10**9  # The largest that a model here loads has 2.8 GB.


def require_checkpoint_size(path: Path, most: int = MAX_CHECKPOINT_BYTES) -> None:
    try:
        size = path.stat().st_size
    except FileNotFoundError as error:
        raise InputError(f"The checkpoint {path} does not exist.") from error
    except OSError as error:
        raise InputError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error
    if not path.is_file():
        raise InputError(f"The checkpoint {path} is not a file.")
    if size > most:
        raise InputError(
            f"The checkpoint {path} has {size / 1e9:.1f} GB, and the limit is "
            f"{most / 1e9:.3g} GB. Save the weights alone, without the optimiser."
        )
