"""Downloads from the Hugging Face hub, with errors that say what to do."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError, StageError

_NOT_FOUND = 404


def is_repository_name(text: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text, re.ASCII) is not None


def repository_files(repository: str) -> list[str]:
    import huggingface_hub

    with reaching(repository):
        return [file.rfilename for file in huggingface_hub.model_info(repository).siblings or ()]


def download(repository: str, name: str, revision: str | None = None) -> Path:
    """The file's place in the hub's cache, whose folder is named after the commit."""
    import huggingface_hub

    with reaching(repository), progress.task(f"Downloading {repository}/{name}"):
        return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))


def download_if_there(repository: str, name: str, revision: str | None) -> Path | None:
    """None only if the hub says that there is no such file, now or in its cache."""
    import huggingface_hub

    with reaching(repository):
        known = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision)
    if known is huggingface_hub._CACHED_NO_EXIST:
        return None
    try:
        return download(repository, name, revision)
    except InputError as error:
        if _NOT_FOUND in _statuses(error):
            return None
        raise


def commit_of(repository: str, revision: str | None) -> str:
    """Of a branch, a tag or a commit of a transformers model; by default of its main branch."""
    if revision is None:
        return download(repository, "config.json").parent.name
    if revision and (path := download_if_there(repository, "config.json", revision)):
        return path.parent.name
    download(repository, "config.json")  # It may be the name that is wrong.
    raise InputError(
        f"{repository} has no revision {revision!r} with a config.json. Give a branch, a tag or a "
        "commit from its page on huggingface.co."
    )


@contextlib.contextmanager
def reaching(repository: str) -> Iterator[None]:
    """Explains a failure of the hub's client."""
    try:
        yield
    except Exception as error:  # Offline mode, DNS and TLS each fail in a way of their own.
        require_hub_well(repository, error)
        raise InputError(f"{repository} {_cause(error)}") from error


def require_hub_well(repository: str, error: BaseException | None) -> None:
    """Raises StageError if a rate limit or an outage is behind `error`; the name is then fine."""
    for status in _statuses(error):
        if status == 429:
            raise StageError(
                f"Cannot fetch {repository}: huggingface.co is limiting your requests (HTTP 429). "
                "Wait a few minutes, or set HF_TOKEN for a higher limit."
            ) from error
        if status >= 500:
            raise StageError(
                f"Cannot fetch {repository}: huggingface.co is out of order (HTTP {status}). "
                "Try again later, or give a local copy."
            ) from error


def _statuses(error: BaseException | None) -> Iterator[int]:
    while error:
        yield getattr(getattr(error, "response", None), "status_code", 0)
        error = error.__cause__ or error.__context__


def _cause(error: BaseException) -> str:
    from huggingface_hub import errors

    if isinstance(error.__cause__, errors.HfHubHTTPError):
        error = error.__cause__  # The client reports some refusals as a file not in its cache.
    if isinstance(error, errors.GatedRepoError):
        return "is gated. Accept its terms on huggingface.co, then set HF_TOKEN."
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return (
            "is neither a local path nor a repository on huggingface.co that you can read. Check "
            "the name; a private one needs HF_TOKEN."
        )
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return f"lacks a file: {str(error).splitlines()[-1]}"
    if isinstance(error, errors.HfHubHTTPError):
        return (
            f"is not a local path, and the hub refuses it (HTTP {error.response.status_code}): it "
            "is unknown, private or gated. Check the name and your access, or give a local copy."
        )
    return (
        "is not a local path, and huggingface.co cannot be reached "
        f"({type(error.__cause__ or error).__name__}). Check the network, or give a local copy."
    )
