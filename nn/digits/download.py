"""Fetching MNIST's four files, each checked against its published hash before it gets its name."""

import hashlib
import os
import tempfile
from pathlib import Path

from nn.progress import bar

MIRRORS = (
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
)
SHA256 = {
    "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",  # noqa: E501
    "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",  # noqa: E501
    "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
MOST_BYTES = 32 << 20
PATIENCE = 30  # seconds of silence from a server


def cache() -> Path:
    """Return the folder that holds MNIST when the user names none."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gradwalk", "mnist")


def download_mnist(folder: Path) -> None:
    """Fetch the files that `folder` lacks. Only in the cache is a wrong file replaced."""
    wanted = [folder / name for name in SHA256 if not _is_published(folder / name)]
    for file in wanted:
        if file.exists() and folder != cache():
            raise FileExistsError(
                f"{file} is not MNIST's published file. Delete it, or download to another folder"
            )
    folder.mkdir(parents=True, exist_ok=True)
    for file in wanted:
        with tempfile.TemporaryDirectory(prefix=".download-", dir=folder) as scratch:
            draft = Path(scratch, file.name)
            _fetch_from_any_mirror(draft)
            draft.replace(file)


def _is_published(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest() == SHA256[file.name]


def _fetch_from_any_mirror(file: Path) -> None:
    from http.client import HTTPException

    failures = ""
    for url in (mirror + file.name for mirror in MIRRORS):
        try:
            return _fetch(url, file)
        except (OSError, HTTPException) as error:
            failures += f"  {url}: {error}\n"
    raise OSError(
        f"could not download {file.name}:\n{failures}"
        "Try again, or get MNIST's files another way and give their folder to load_mnist"
    )


def _fetch(url: str, file: Path) -> None:
    from urllib.request import urlopen  # slow to import, and seldom needed

    with urlopen(url, timeout=PATIENCE) as response, file.open("wb") as stream:
        with bar(desc=file.name, total=response.length, unit="B", unit_scale=True) as meter:
            while stream.tell() <= MOST_BYTES and (chunk := response.read(1 << 16)):
                meter.update(stream.write(chunk))
        stream.flush()
        os.fsync(stream.fileno())
    if not _is_published(file):
        raise OSError(f"the {file.stat().st_size:,} bytes received fail the SHA-256 checksum")
