"""Reading what `torch.save` wrote, without running any code that the file names."""

import io
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

_ZIP_START = b"PK\x03\x04"
_OLD_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


def read_torch_file(source: Path | IO[bytes]) -> Any:
    """The tensors and plain values in a file, on the CPU.

    Many published weights have the format from before PyTorch 1.6, which PyTorch now reads only by running their code.
    """
    if isinstance(source, Path):
        with source.open("rb") as file:
            return read_torch_file(file)
    is_zip = source.read(len(_ZIP_START)) == _ZIP_START
    source.seek(0)
    if is_zip:
        return torch.load(source, map_location="cpu", weights_only=True)
    try:
        return _read_old_format(source.read())
    except (TypeError, AttributeError, LookupError, OverflowError) as error:
        raise pickle.UnpicklingError(f"the file is damaged ({error})") from None


def _read_old_format(data: bytes) -> Any:
    """Five pickles, the last of which lists the storages. Each of those follows as an 8-byte length and its values."""
    file = io.BytesIO(data)
    storages: dict[str, Tensor] = {}

    def next_pickle() -> Any:
        return _TensorUnpickler(file, storages, len(data)).load()

    if next_pickle() != _OLD_MAGIC_NUMBER:
        raise pickle.UnpicklingError("not a PyTorch file")
    _version, _system, content, keys = (next_pickle() for _ in range(4))
    if sorted(keys) != sorted(storages):
        raise pickle.UnpicklingError("the storages are not those that the tensors name")
    for storage in (storages[key] for key in keys):
        length = int.from_bytes(file.read(8), "little")
        if length != len(storage) or file.readinto(storage.view(torch.uint8).numpy().data) != storage.nbytes:
            raise pickle.UnpicklingError("a storage is cut short")
    return content


class _TensorUnpickler(pickle.Unpickler):
    """Makes plain values, and tensors that are views of `storages`, which the caller fills afterwards."""

    def __init__(self, file: IO[bytes], storages: dict[str, Tensor], file_bytes: int) -> None:
        super().__init__(file, encoding="utf-8")
        self._storages, self._spare_bytes = storages, file_bytes

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch", "Size":
                return torch.Size
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda storage, offset, shape, strides, *_: storage.as_strided(shape, strides, offset)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch" | "torch.cuda", _ if name in _STORAGES:
                return _STORAGES[name]
        raise pickle.UnpicklingError(f"{module}.{name} is not a tensor or a plain value")

    def persistent_load(self, saved: Any) -> Tensor:
        match saved:
            case "storage", torch.dtype() as dtype, str(key), _device, int(length), None if length >= 0:
                if key not in self._storages:
                    self._spare_bytes -= length * dtype.itemsize
                    if self._spare_bytes < 0:
                        raise pickle.UnpicklingError("the storages are larger than the file")
                    self._storages[key] = torch.zeros(length, dtype=dtype, device="cpu")
                return self._storages[key]
        raise pickle.UnpicklingError("it refers to something other than a whole storage")
