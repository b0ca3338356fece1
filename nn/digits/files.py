"""Opening a file, packed or not, so that whatever goes wrong in reading it names the file."""

import gzip
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, cast

GZIP, ZIP = b"\x1f\x8b", b"PK\x03\x04"
# zipfile raises RuntimeError for a password or an unknown method, and OSError for a bad offset.
DAMAGE = (EOFError, OSError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


@contextmanager
def reading(path: Path) -> Iterator[IO[bytes]]:
    """Open `path` as it is. Errors about its contents become ValueErrors that name it."""
    with path.open("rb") as stream:
        try:
            yield stream
        except DAMAGE as error:
            raise ValueError(f"{path} is cut off or damaged: {error}") from error
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """Open what `path` holds. Its first bytes decide, since browsers unpack without renaming."""
    with reading(path) as stream, ExitStack() as stack:
        if starts_with(stream, ZIP):
            archive = stack.enter_context(zipfile.ZipFile(stream))
            stream = stack.enter_context(archive.open(_only_file(archive)))
        if starts_with(stream, GZIP):
            stream = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=stream)))
        yield stream


def starts_with(stream: IO[bytes], magic: bytes) -> bool:
    start = stream.read(len(magic))
    stream.seek(0)
    return start == magic


def _only_file(archive: zipfile.ZipFile) -> str:
    names = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]
    if "[Content_Types].xml" in names:
        raise ValueError("it is an Excel workbook. Save the sheet as CSV")
    if len(names) != 1:
        raise ValueError(f"it is an archive of {len(names)} files. Unpack it first")
    return names[0]
