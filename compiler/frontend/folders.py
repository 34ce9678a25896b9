"""Which files are a model's own. A model from a stranger must not read any other."""

import os
from pathlib import Path

_MAX_LINKS = 40  # As in Linux.


def belongs_to(file: Path, model: Path) -> bool:
    """Whether it really lies in the model's folder, or in that of a file which the model links to.

    In the Hugging Face cache, a snapshot's files link into their repository's `blobs`. Those that
    came through Xet link on from there, into folders under the whole cache's `blobs`.
    """
    real, homes = Path(os.path.realpath(file)), [link.parent for link in _links(model)]
    if any(real.is_relative_to(home) for home in homes):
        return True
    passed = {link.parent for link in _links(file)}
    return any(
        blobs in passed and (real.parent == blobs or real.parent.parent == shared)
        for home in homes
        for repository in home.parents
        if repository.name.startswith(("models--", "datasets--", "spaces--"))
        for blobs, shared in [(repository / "blobs", repository.parent / "blobs")]
    )


def _links(path: Path) -> list[Path]:
    """The path, and each one that its symbolic links lead through, all in their real folders."""
    chain = [Path(os.path.realpath(path.parent), path.name)]
    while os.path.islink(last := chain[-1]) and len(chain) <= _MAX_LINKS:
        target = last.parent / last.readlink()
        chain.append(Path(os.path.realpath(target.parent), target.name))
    return chain
