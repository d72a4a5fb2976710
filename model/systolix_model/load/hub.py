"""Downloads weights files from the Hugging Face hub."""

from functools import cache
from pathlib import Path

from ..support.errors import SystolixError


@cache
def download_file(repository: str, file: str, revision: str | None = None) -> Path:
    """Return the file's path in the Hugging Face cache, downloading it if necessary.

    `revision` is a commit hash, a tag or a branch; `None` is the default branch.
    """
    import huggingface_hub as hub

    try:
        return Path(hub.hf_hub_download(repository, file, revision=revision))
    except Exception as error:
        name = f"{repository}@{revision}" if revision else repository
        raise SystolixError(
            f"cannot fetch {file} of {name} from Hugging Face: {_describe_error(error)}"
        ) from error


def _describe_error(error: BaseException) -> str:
    """The hub's first line holds only a status and a request ID, or wraps the actual failure."""
    from huggingface_hub import errors

    while isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    login = "log in with `hf auth login` or set HF_TOKEN"
    descriptions: dict[type[Exception], str] = {  # Subclasses come first.
        errors.GatedRepoError: f"the repository is gated; request access on its page, and {login}",
        errors.RepositoryNotFoundError: (
            f"the repository does not exist or is private; check its name, or {login}"
        ),
        errors.RevisionNotFoundError: "the revision does not exist; give a commit, tag or branch",
        errors.OfflineModeIsEnabled: "it is not cached for offline use; unset HF_HUB_OFFLINE",
        errors.LocalEntryNotFoundError: " ".join(str(error).split()),
        errors.EntryNotFoundError: "the file does not exist; name one as hf:OWNER/MODEL/FILE",
    }
    for error_type, description in descriptions.items():
        if isinstance(error, error_type):
            return description
    return f"{type(error).__name__}: {' '.join(str(error).split())}".removesuffix(": ")
