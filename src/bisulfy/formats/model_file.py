"""Model files: a zip of `model.json` and of NumPy arrays. Opening one never runs code from it."""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import InputError
from bisulfy.formats.text import check_file

FORMAT_VERSION = 2
MAX_BYTES = 1 << 30
_CARD_NAME = "model.json"


@dataclass(frozen=True)
class ModelCard:
    """What a model is, what it learned from, and how well it did."""

    model: str
    form: str
    width: int
    version: str
    options: dict[str, Any]
    source: str
    sha256: str
    susceptible: int
    resistant: int
    regions: int
    # The columns of scores.tsv for grouped folds. Empty if the sites allowed no such folds.
    scores: dict[str, Any]
    importances: dict[str, float]
    # The tissue and species, in the trainer's words. The earliest models have none.
    description: str = ""
    # The rest came with format 2, and is for models that were trained with a reference.
    reference: str = ""
    # The share of `width` that must be known around a CpG, if that is wider than a flank.
    least_known: float = 0.75
    # Narrower models for CpGs that have less, widest first: each with its `width` and `scores`.
    fallbacks: list[dict[str, Any]] = field(default_factory=list)


def write_model(path: Path, card: ModelCard, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Write a model, as the same bytes every time."""
    record = json.dumps({"format_version": FORMAT_VERSION} | asdict(card), indent=2)
    members = {f"{name}.npy": _as_npy(array) for name, array in arrays.items()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {_CARD_NAME: record.encode(), **members}.items():
            # A ZipInfo of our own bears a fixed date.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)


def read_model(path: StrPath) -> tuple[ModelCard, dict[str, NDArray[Any]]]:
    """Read a model's card and arrays. The zip's checksums show any damage."""
    check_file(path)
    with Path(path).open("rb") as file, damage_blamed_on(path), zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            problem = f"unpacks to over {MAX_BYTES >> 30} GB; train on fewer sites, or use boost"
            raise InputError(path, problem)
        record = json.loads(archive.read(_CARD_NAME))
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(path, "was written by a later bisulfy; upgrade to open it")
        known = {field.name for field in fields(ModelCard)}
        card = ModelCard(**{name: record[name] for name in known & record.keys()})
        arrays = {
            name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
            for name in archive.namelist()
            if name != _CARD_NAME
        }
    return card, arrays


@contextmanager
def damage_blamed_on(path: StrPath) -> Iterator[None]:
    """Turn whatever goes wrong in taking up a model file into one line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # zipfile, zlib, json and NumPy share no error class.
        problem = "is damaged or is not a model; give a file that `bisulfy train` wrote"
        raise InputError(path, problem) from error


def _as_npy(array: NDArray[Any]) -> bytes:
    content = io.BytesIO()
    np.save(content, array, allow_pickle=False)
    return content.getvalue()
