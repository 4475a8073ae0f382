"""Pretrained model files. The folder `REALSSA_WEIGHTS` is searched before anything is downloaded."""

import importlib
import os
from pathlib import Path
from types import ModuleType

from realssa.errors import RealssaError
from realssa.storage.disk import file_sha256
from realssa.storage.folders import cache_folder


def local_weights(name: str) -> Path | None:
    """The file or folder `name` inside `REALSSA_WEIGHTS`, if it is there."""
    folder = os.environ.get("REALSSA_WEIGHTS")
    return path if folder and (path := Path(folder).expanduser() / name).exists() else None


def web_file(name: str, url: str, sha256: str) -> Path:
    """A model file with a known checksum, downloaded once into the cache."""
    import pooch

    if path := local_weights(name):
        if file_sha256(path) != sha256:
            raise RealssaError(f"{path} does not have the SHA-256 {sha256}. Download it again from {url}.")
        return path
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", fname=name, path=cache_folder("weights")))
    except (OSError, ValueError) as error:
        raise RealssaError(_unavailable(name, url, error)) from None


def hub() -> ModuleType:
    """The Hugging Face client, with its telemetry off."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read at import
    return importlib.import_module("huggingface_hub")


def hub_file(repository: str, name: str) -> Path:
    """A file of a Hugging Face model. Locally it is `<owner>/<model>/<name>`, or just `<name>`."""
    if path := local_weights(f"{repository}/{name}") or local_weights(name):
        return path
    try:
        return Path(hub().hf_hub_download(repository, name))
    except Exception as error:  # the hub client's errors share no base class
        raise RealssaError(_unavailable(name, f"https://huggingface.co/{repository}", error)) from None


def _unavailable(name: str, url: str, error: Exception) -> str:
    return (
        f"Could not download {name} from {url} ({type(error).__name__}). "
        "Put the file in a folder and set REALSSA_WEIGHTS to that folder."
    )
