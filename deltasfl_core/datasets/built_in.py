"""The built-in datasets: their archives, their readers and their training defaults."""

import gzip
import hashlib
import os
import sys
import tarfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import pooch

from deltasfl_core.datasets.encoder import Encoder
from deltasfl_core.datasets.geolife import read_geolife
from deltasfl_core.datasets.limits import MAX_BYTES, refusing_damage
from deltasfl_core.datasets.linqs import parse_linqs
from deltasfl_core.datasets.records import Dataset


@dataclass(frozen=True)
class Archive:
    """A published archive, and its name in the data folder."""

    file: str
    url: str
    sha256: str | None = None
    members: dict[str, str] = field(default_factory=dict)  # checksums that survive repacking
    terms: str = ""  # shown before the download starts


_GARMENTS = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
FASHION_FILES = {
    "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}
_KERAS_MIRROR = "https://storage.googleapis.com/tensorflow/tf-keras-datasets"
ARCHIVES = {
    "cora": Archive(
        "cora.tgz",
        "https://linqs-data.soe.ucsc.edu/public/lbc/cora.tgz",
        "0d4ed463d1627bb7f3e8420effe8f5545fd492ae8f88dab44ce86cee7b26d7e8",
        {
            "cora.content": "b8ebed0fd45e53995abafd1b70cf6a9fcc8f86abc5826d69b97fe6ca46e9c8ee",
            "cora.cites": "ec1a372391b7f0f60a6aff0084e8abd8f19f0faa7e1f2441a41c492042d5945e",
        },
    ),
    "citeseer": Archive(
        "citeseer.tgz",
        "https://linqs-data.soe.ucsc.edu/public/lbc/citeseer.tgz",
        members={
            "citeseer.content": "de4a3ca98626d77193f27af5c976b981a56080e6273c4e1c05764a95d2143ff8",
            "citeseer.cites": "cd9730630eaaa745058c2cd2cce6b9afb79ca71278a479aebec55f4cf5eb7f30",
        },
    ),
    "geolife": Archive(
        "Geolife Trajectories 1.3.zip",
        "https://download.microsoft.com/download/F/4/8/F4894AA5-FDBC-481E-9285-D5F8C4C4F039/"
        "Geolife%20Trajectories%201.3.zip",
        "1107c5ac064d0a23c8d021a8736a77e53abc75b227062e6260342c6a8d86bdb6",
        terms=(
            "GeoLife (313 MB) comes under the Microsoft Research License Agreement: it is for "
            "non-commercial use only, and neither it nor works derived from it may be "
            "distributed. To use it is to accept those terms, which the user guide in the "
            "archive gives in full. If you do not accept them, stop now with Ctrl+C."
        ),
    ),
} | {
    file: Archive(f"fashion-mnist/{file}.gz", f"{_KERAS_MIRROR}/{file}.gz", members={file: sha256})
    for file, sha256 in FASHION_FILES.items()
}


def data_folder() -> Path:
    """Return `DELTASFL_DATA` if it is set, else a checkout's `data/`, else the user's cache."""
    if chosen := os.environ.get("DELTASFL_DATA"):
        return Path(chosen).expanduser().absolute()
    root = Path(__file__).parents[2]
    return root / "data" if (root / "_config.yml").is_file() else pooch.os_cache("deltasfl")


def fetch(name: str) -> Path:
    """Return the path of a dataset's archive, which is downloaded and checked if it is absent."""
    archive = ARCHIVES[name]
    path = data_folder() / archive.file
    if path.is_file():
        return path
    if archive.terms:
        print(archive.terms, file=sys.stderr)
    remedy = (
        f"Get {archive.url} and save it as {path}, or set DELTASFL_DATA to a folder that "
        f"holds {archive.file!r}."
    )

    def download(url: str, draft: str, registry: None) -> None:
        pooch.HTTPDownloader(progressbar=True, timeout=30)(url, draft, registry)
        if archive.members:  # pooch keeps the draft only if this passes
            unpack(name, Path(draft))

    try:
        pooch.retrieve(archive.url, archive.sha256, path.name, path.parent, downloader=download)
    except OSError as error:
        raise FileNotFoundError(
            f"{archive.file} is missing, and its download failed ({type(error).__name__}). {remedy}"
        ) from error
    except ValueError as error:
        raise ValueError(
            f"The download of {archive.file} has the wrong checksum, and was discarded. {remedy}"
        ) from error
    return path


def unpack(name: str, path: Path) -> dict[str, bytes]:
    """Return the checked members of a `.tgz` or `.gz` archive, without writing them to disk."""
    expected, files = ARCHIVES[name].members, {}
    with refusing_damage(path, ValueError):
        if ARCHIVES[name].file.endswith(".gz"):
            with gzip.open(path) as stream:
                files[name] = stream.read(MAX_BYTES)
        else:
            with tarfile.open(path, "r:*") as archive:
                for member in archive:
                    file = PurePosixPath(member.name).name
                    if file in expected and member.isfile():
                        files[file] = archive.extractfile(member).read(MAX_BYTES)  # type: ignore[union-attr]
        for file, checksum in expected.items():
            if hashlib.sha256(files.get(file, b"")).hexdigest() != checksum:
                raise ValueError(f"{file} is missing or has the wrong checksum")
    return files


class BuiltIn(NamedTuple):
    read: Callable[[str], Dataset]
    defaults: dict[str, Any]  # the settings of `train` that suit it


def _images(name: str, x: np.ndarray, y: np.ndarray, classes: Sequence[str], top: float) -> Dataset:
    schema = Encoder(tuple(classes), x.shape[1:], centre=(0.0,), scale=(top,))
    report = {"records read": len(y), "records kept": len(y)}
    return Dataset(name, x.astype(np.float32), y.astype(np.int64), schema, report)


def _digits(name: str) -> Dataset:
    from sklearn.datasets import load_digits  # slow to import, and needed only here

    x, y = load_digits(return_X_y=True)
    return _images(name, x, y, "0123456789", 16.0)


def _fashion_mnist(name: str) -> Dataset:
    """Read the IDX files, whose headers take 16 bytes for images and 8 for labels."""
    train_x, train_y, test_x, test_y = (
        np.frombuffer(unpack(file, fetch(file))[file], np.uint8, offset=header)
        for file, header in zip(FASHION_FILES, (16, 8, 16, 8), strict=True)
    )
    x, y = np.r_[train_x, test_x].reshape(-1, 28, 28, 1), np.r_[train_y, test_y]
    dataset = _images(name, x, y, _GARMENTS.split(","), 255.0)
    return replace(dataset, test_ids=np.arange(len(train_y), len(y)))


def _linqs(name: str) -> Dataset:
    files = unpack(name, fetch(name))
    return parse_linqs(name, files[f"{name}.content"].decode(), files[f"{name}.cites"].decode())


def _geolife(name: str) -> Dataset:
    return read_geolife(name, fetch(name))


_SMALL = {"dummy_records": 64, "dlg_steps": 8}
BUILT_IN = {
    "digits": BuiltIn(_digits, {"learning_rate": 0.5, "epochs": 4, "dlg_steps": 48}),
    "cora": BuiltIn(_linqs, {"learning_rate": 0.5} | _SMALL),
    "citeseer": BuiltIn(_linqs, {"learning_rate": 0.5} | _SMALL),
    "geolife": BuiltIn(
        _geolife, {"learning_rate": 0.1, "epochs": 1, "clients_per_round": 20} | _SMALL
    ),
    "fashion_mnist": BuiltIn(_fashion_mnist, {"learning_rate": 0.1}),
}
