"""Models on the Hugging Face Hub. Its client is slow to import, and most models are local."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from tunewell.compiler.errors import Error, naming
from tunewell.compiler.system.passwords import redacted

SCHEME = "hf://"


class Repo(NamedTuple):
    """Its fields are named as the client's arguments."""

    repo_id: str
    repo_type: str
    revision: str | None

    @property
    def address(self) -> str:
        from huggingface_hub import HfUri

        kind: Any = self.repo_type
        return HfUri(kind, self.repo_id, self.revision).to_uri().replace("//models/", "//", 1)


def split(address: str) -> tuple[Repo, PurePosixPath]:
    """The repository, and the file or folder in it."""
    from huggingface_hub import parse_hf_uri

    parts = address.removeprefix(SCHEME).removesuffix("/").split("/")
    if not {"", ".", ".."}.isdisjoint(parts) or any(":" in part for part in parts[:2]):
        raise _malformed(address)
    try:
        uri = parse_hf_uri(address)
    except ValueError:
        raise _malformed(address) from None
    return Repo(uri.id, uri.type, uri.revision), PurePosixPath(uri.path_in_repo)


def local_path(model: str | os.PathLike[str]) -> Path:
    """The file that a user's path or address names."""
    name = os.fsdecode(model)
    return download(name) if name.startswith(SCHEME) else Path(os.path.expanduser(name))


def download(address: str) -> Path:
    """The cached copy of a model, with its external data beside it."""
    from tunewell.compiler.frontend.files import data_files, read_model

    repo, name = split(address)
    if not name.parts or address.endswith("/"):
        raise _malformed(address)
    with naming(redacted(address)):
        path = _fetch(repo, name)
        for location in data_files(read_model(path)):
            _fetch(repo, name.parent / location)
        return path


def download_present(repo: Repo, names: Sequence[PurePosixPath]) -> Path:
    """The repository's folder in the cache, with those of these files that it has."""
    from huggingface_hub import snapshot_download

    with _trying(f"download from {repo.repo_id}"):
        patterns, cache_dir = [glob.escape(str(name)) for name in names], _cache_for(repo)
        return Path(
            snapshot_download(**repo._asdict(), allow_patterns=patterns, cache_dir=cache_dir)
        )


def files(repo: Repo) -> list[PurePosixPath]:
    from huggingface_hub import list_repo_files

    with _trying(f"list the files of {repo.repo_id}"):
        return [PurePosixPath(name) for name in list_repo_files(**repo._asdict())]


def _malformed(address: str) -> Error:
    form = f"{SCHEME}owner/repo/path/in/repo.onnx, perhaps with @revision after the repo"
    return Error(f"{redacted(address)}: an address must look like {form}")


def _fetch(repo: Repo, name: PurePosixPath) -> Path:
    from huggingface_hub import download_bucket_files, hf_hub_download

    with _trying(f"download '{name}' from {repo.repo_id}"):
        if repo.repo_type != "bucket":
            return Path(
                hf_hub_download(**repo._asdict(), filename=str(name), cache_dir=_cache_for(repo))
            )
        path = Path(_scratch().name, "buckets", repo.repo_id, name)  # A bucket has no versions.
        download_bucket_files(repo.repo_id, [(str(name), path)], raise_on_missing_files=True)
        return path


def _cache_for(repo: Repo) -> str | None:
    """A cache that cannot be written, as a container's, serves only what it already has."""
    from huggingface_hub.constants import HF_HUB_CACHE
    from huggingface_hub.file_download import repo_folder_name

    own = Path(HF_HUB_CACHE, repo_folder_name(repo_id=repo.repo_id, repo_type=repo.repo_type))
    nearest = next(each for each in (own, *own.parents) if os.path.exists(each))
    return None if nearest == own or os.access(nearest, os.W_OK) else _scratch().name


@cache
def _scratch() -> TemporaryDirectory[str]:
    """It lasts as long as the process."""
    return TemporaryDirectory(prefix="tunewell-hub-")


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
