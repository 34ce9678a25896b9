"""Models on the Hugging Face Hub."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from tunewell.compiler.errors import Error, naming
from tunewell.compiler.frontend.files import external_location, external_tensors, read_model
from tunewell.compiler.system.passwords import holds_password, redacted

SCHEME = "hf://"


def split(address: str) -> tuple[str, PurePosixPath]:
    """The repository, and the file or folder in it."""
    parts = address.removeprefix(SCHEME).removesuffix("/").split("/")
    if len(parts) < 2 or not {"", ".", ".."}.isdisjoint(parts) or holds_password(address):
        raise _malformed(address)
    return "/".join(parts[:2]), PurePosixPath(*parts[2:])


def download(address: str) -> Path:
    """The cached copy of `hf://owner/repo/path`, with its external data beside it."""
    repo, name = split(address)
    if not name.parts or address.endswith("/"):
        raise _malformed(address)
    with naming(redacted(address)):
        path = _fetch(repo, name)
        for location in {external_location(t) for _, t in external_tensors(read_model(path))}:
            if location:
                _fetch(repo, name.parent / location)
        return path


def download_present(repo: str, names: Sequence[PurePosixPath]) -> Path:
    """The repository's folder in the cache, with those of these files that it has."""
    from huggingface_hub import snapshot_download

    with _trying(f"download from {repo}"):
        return Path(snapshot_download(repo, allow_patterns=[glob.escape(str(n)) for n in names]))


def files(repo: str) -> list[PurePosixPath]:
    from huggingface_hub import list_repo_files

    with _trying(f"list the files of {repo}"):
        return [PurePosixPath(name) for name in list_repo_files(repo)]


def _malformed(address: str) -> Error:
    form = f"{SCHEME}owner/repo/path/in/repo.onnx"
    return Error(f"{redacted(address)}: an address must look like {form}")


def _fetch(repo: str, name: PurePosixPath) -> Path:
    from huggingface_hub import hf_hub_download  # Slow to import, and most models are local.

    with _trying(f"download '{name}' from {repo}"):
        return Path(hf_hub_download(repo, str(name)))


@contextmanager
def _trying(what: str) -> Iterator[None]:
    try:
        yield
    # Its HTTP client and its Xet client raise unrelated types, down to RuntimeError.
    except Exception as error:
        cause = " ".join(map(redacted, str(error).split())) or type(error).__name__
        raise Error(
            f"cannot {what} ({cause}); check the address, the network and, "
            "for a private repository, $HF_TOKEN"
        ) from None
