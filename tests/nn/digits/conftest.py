import gzip
import struct

import numpy as np
import pytest

from nn.digits import download


@pytest.fixture(autouse=True)
def no_real_download(monkeypatch, tmp_path):
    monkeypatch.setattr(download, "MIRRORS", ())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def images():
    """Twelve random 28×28 images with an empty margin."""
    middle = np.random.default_rng(0).integers(0, 256, (12, 20, 20), np.uint8)
    return np.pad(middle, [(0, 0), (4, 4), (4, 4)])


@pytest.fixture
def labels():
    return np.array([5, 0, 4, 1, 9, 2, 1, 3, 1, 4, 3, 5], np.uint8)


@pytest.fixture
def check(images, labels):
    """Assert that some digits are exactly the given rows of `images` and `labels`."""

    def check(digits, rows=slice(None), labelled=True):
        X, y = digits
        assert X.dtype == np.float32 and X.flags.c_contiguous and X.flags.writeable
        np.testing.assert_allclose(X, images[rows].reshape(-1, 784) / 255, rtol=0, atol=1e-7)
        if labelled:
            assert y.dtype == np.int64 and y.tolist() == labels[rows].tolist()
        else:
            assert y is None

    return check


@pytest.fixture
def check_sets(check):
    def check_sets(sets):
        check(sets[0], slice(8))
        check(sets[1], slice(8, None))

    return check_sets


@pytest.fixture
def idx():
    return lambda a: struct.pack(f">HBB{a.ndim}I", 0, 8, a.ndim, *a.shape) + a.tobytes()


@pytest.fixture
def published(idx, images, labels):
    """Four files named and packed as MNIST's are, with eight training digits and four to test."""
    arrays = images[:8], labels[:8], images[8:], labels[8:]
    return {n: gzip.compress(idx(a), mtime=0) for n, a in zip(download.SHA256, arrays, strict=True)}


@pytest.fixture
def save(tmp_path):
    """Write files, given by name, under the temporary folder. Return the first one's path."""

    def save(files, folder="."):
        paths = [tmp_path / folder / name for name in files]
        for path, data in zip(paths, files.values(), strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data.encode() if isinstance(data, str) else data)
        return paths[0]

    return save
