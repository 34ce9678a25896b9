"""Models on the Hugging Face Hub."""

from pathlib import Path, PurePosixPath

from tunewell.compiler.errors import Error, naming
from tunewell.compiler.frontend.files import external_location, external_tensors, read_model
from tunewell.compiler.system.passwords import holds_password, redacted

SCHEME = "hf://"


def download(address: str) -> Path:
    """The cached copy of `hf://owner/repo/path`, with its external data beside it."""
    with naming(redacted(address)):
        parts = address.removeprefix(SCHEME).split("/")
        if len(parts) < 3 or not {"", ".", ".."}.isdisjoint(parts) or holds_password(address):
            raise Error(f"an address must look like {SCHEME}owner/repo/path/in/repo.onnx")
        repo, name = "/".join(parts[:2]), PurePosixPath(*parts[2:])
        path = _fetch(repo, name)
        for location in {external_location(t) for _, t in external_tensors(read_model(path))}:
            if location:
                _fetch(repo, name.parent / location)
        return path


def _fetch(repo: str, name: PurePosixPath) -> Path:
    from huggingface_hub import hf_hub_download  # Slow to import, and most models are local.

    try:
        return Path(hf_hub_download(repo, str(name)))
    # Its HTTP client and its Xet client raise unrelated types, down to RuntimeError.
    except Exception as error:
        cause = " ".join(map(redacted, str(error).split())) or type(error).__name__
        raise Error(
            f"cannot download '{name}' from {repo} ({cause}); check the address, the network and, "
            "for a private repository, $HF_TOKEN"
        ) from None
