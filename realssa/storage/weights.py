"""Pretrained model files. The folder `REALSSA_WEIGHTS` is searched before anything is downloaded."""

import os
from pathlib import Path
from types import ModuleType

from realssa.errors import RealssaError
from realssa.storage.disk import file_sha256
from realssa.storage.downloads import USER_AGENT, download
from realssa.storage.folders import cache_folder

_LONGEST_TIMEOUT_S = (2**31 - 1) // 1000  # a selector counts milliseconds in 32 bits


def local_weights(name: str) -> Path | None:
    """The file or folder `name` inside `REALSSA_WEIGHTS`, if it is there."""
    folder = os.environ.get("REALSSA_WEIGHTS")
    return path if folder and (path := Path(folder).expanduser() / name).exists() else None


def web_file(name: str, url: str, sha256: str) -> Path:
    """A model file with a known checksum, downloaded once into the cache."""
    if path := local_weights(name):
        if file_sha256(path) != sha256:
            raise RealssaError(f"{path} does not have the SHA-256 {sha256}. Download it again from {url}.")
        return path
    try:
        return download(url, cache_folder("weights") / name, f"sha256:{sha256}", name)
    except RealssaError as error:
        raise RealssaError(f"{error} {_way_out(name)}") from None


def hub() -> ModuleType:
    """The Hugging Face client. Mirrors ask for a timeout of years, at which its sockets overflow, so that is cut."""
    import huggingface_hub
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_TIMEOUT_S)
    return huggingface_hub


def hub_file(repository: str, name: str, *, by_bare_name: bool = True) -> Path:
    """A file of a Hugging Face model. Locally it is `<owner>/<model>/<name>` or, if `by_bare_name`, just `<name>`."""
    if path := local_weights(f"{repository}/{name}") or (local_weights(name) if by_bare_name else None):
        return path
    try:
        return Path(hub().hf_hub_download(repository, name, headers={"user-agent": USER_AGENT}))
    except Exception as error:  # the hub client's errors share no base class
        place = f"https://huggingface.co/{repository}"
        raise RealssaError(
            f"Could not download {name} from {place} ({type(error).__name__}). {_way_out(name)}"
        ) from None


def _way_out(name: str) -> str:
    return f"Put {name} in a folder, and set REALSSA_WEIGHTS to that folder."
