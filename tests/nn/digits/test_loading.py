import gzip
import io
import os
import struct
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

from nn.digits import load_mnist, loading, read_digits

IMAGES, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"


def npz(**arrays):
    stream = io.BytesIO()
    np.savez_compressed(stream, **arrays)
    return stream.getvalue()


def csv(*columns):
    return "".join(",".join(map(str, row)) + "\n" for row in np.column_stack(columns).tolist())


@pytest.fixture
def keras(images, labels):
    return dict(x_train=images[:8], y_train=labels[:8], x_test=images[8:], y_test=labels[8:])


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize(
    "layout", ["{n}.gz", "{n}", "{dotted}", "MNIST/raw/{n}", "{n}/{dotted}", "a/{n}/{n}", "{upper}"]
)
def test_idx_is_found_however_it_is_named(layout, packed, published, save, tmp_path, check_sets):
    for name, data in published.items():
        n = name.removesuffix(".gz")
        name = layout.format(n=n, dotted=n.replace("-idx", ".idx"), upper=n.upper())
        save({name: data if packed else gzip.decompress(data)})
    check_sets(load_mnist(str(tmp_path)))


def test_copies_of_one_set_are_not_ambiguous(published, save, tmp_path, check_sets):
    save(published)
    save({n[:-3] + "/" + n[:-3]: gzip.decompress(data) for n, data in published.items()})
    check_sets(load_mnist(tmp_path))


def test_two_sets_below_a_folder_are_both_named(published, save, tmp_path):
    save(published, "MNIST/raw")
    save(published, "fashion")
    with pytest.raises(ValueError, match=r"both .*fashion.* and .*MNIST.* could be meant"):
        load_mnist(tmp_path)


def test_idx_images_take_the_labels_beside_them(published, save, check, tmp_path):
    file = save(published)
    check(read_digits(file), slice(8))
    (tmp_path / LABELS).unlink()
    check(read_digits(file), slice(8), labelled=False)
    with pytest.raises(FileNotFoundError, match="no file of labels"):
        load_mnist(tmp_path)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        (IMAGES, lambda data: data[:-1000], "cut off after 6 of its 8 digits"),
        (IMAGES, lambda data: data[:10], "cut off inside its header"),
        (IMAGES, lambda data: gzip.compress(data)[:-4], "cut off or damaged"),
        (IMAGES, lambda data: data + b"0", "goes on after the 8 digits"),
        (IMAGES, lambda data: data[:4] + b"\xff" * 4 + data[8:], "limit of 1,000,000"),
        (IMAGES, lambda data: data[:8] + struct.pack(">II", 32, 32), r"\(8, 32, 32\)"),
        (LABELS, lambda data: b"<html>Not found", "starts with 3c6874"),
        (LABELS, lambda data: data[:7] + b"\7" + data[8:-1], "7 labels for 8 images"),
        (LABELS, lambda data: data[:-1] + b"\x0a", "digit 8 has the label 10"),
    ],
)
def test_bad_idx_names_the_file_and_the_cause(name, spoil, message, published, save, tmp_path):
    save({**published, name: spoil(gzip.decompress(published[name]))})
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        load_mnist(tmp_path)


def test_idx_needs_little_memory_beyond_the_result(idx, save):
    file = save({"many": gzip.compress(idx(np.zeros((10_000, 28, 28), np.uint8)), 1)})
    tracemalloc.start()
    X, _ = read_digits(file)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.1 * X.nbytes


@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, lambda x: x[..., None] / 255, lambda x: x.astype(">i4")]
)
def test_npz_is_read_as_a_file_or_in_a_folder(form, keras, save, tmp_path, check, check_sets):
    keras.update(x_train=form(keras["x_train"]), x_test=form(keras["x_test"]))
    file = save({"mnist.npz": npz(**keras)})
    check_sets(load_mnist(file))
    check_sets(load_mnist(tmp_path))
    check(read_digits(file))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_test": np.array([{}] * 4)}, "y_test.npy: it holds object"),
        ({"y_test": np.arange(3)}, "3 labels for 4 images"),
        ({"y_test": np.eye(10)[:4]}, "not that of a list of labels"),
        ({"x_test": np.full((4, 784), np.nan)}, "x_test.npy: digit 1 has the pixel nan"),
    ],
)
def test_bad_npz_names_the_array_and_the_cause(change, message, keras, save):
    with pytest.raises(ValueError, match=message):
        load_mnist(save({"mnist.npz": npz(**keras | change)}))


def test_an_npz_whose_directory_hides_the_test_set_is_refused(keras, save):
    data = bytearray(npz(**keras))
    data[data.rindex(b"y_train.npy") - 14] = 255  # the length of that entry's comment
    with pytest.raises(ValueError, match="not x_train, y_train, x_test and y_test"):
        read_digits(save({"mnist.npz": data}))


def test_an_npz_may_hold_one_set(images, labels, save, check):
    check(read_digits(save({"mine.npz": npz(X=images, y=labels)})))
    check(read_digits(save({"mine.npz": npz(x=images)})), labelled=False)


def test_kaggles_folder_has_no_test_labels(images, labels, save, tmp_path, check):
    rows = images.reshape(-1, 784)
    save({"train.csv": csv(labels[:8], rows[:8]), "sample_submission.csv": "ImageId,Label"})
    with zipfile.ZipFile(tmp_path / "test.csv.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("test.csv", csv(rows[8:]))
    train, test = load_mnist(tmp_path)
    check(train, slice(8))
    check(test, slice(8, None), labelled=False)


def test_one_table_is_split_only_if_whole(images, labels, save, monkeypatch, check_sets):
    file = save({"mnist_784.csv": csv(images.reshape(-1, 784), labels)})
    with pytest.raises(ValueError, match=r"one set of 12 digits.*read_digits"):
        load_mnist(file)
    monkeypatch.setattr(loading, "TRAINING_DIGITS", 8)
    monkeypatch.setattr(loading, "TEST_DIGITS", 4)
    check_sets(load_mnist(file.parent))


@pytest.mark.parametrize("kind", ["idx", "idx.gz", "npz", "csv", "csv.gz"])
def test_random_damage_is_refused_or_harmless(kind, idx, images, labels, keras, save, check):
    plain = idx(images) if "idx" in kind else csv(labels, images.reshape(-1, 784)).encode()
    data = npz(**keras) if kind == "npz" else gzip.compress(plain) if "gz" in kind else plain
    random, refused = np.random.default_rng(1), 0
    for _ in range(int(os.environ.get("GRADWALK_FUZZ", 60))):
        at = random.integers(*[(0, 60), (0, len(data)), (len(data) - 300, len(data))][_ % 3])
        rest = data[at + random.integers(3) :] if random.random() < 0.8 else b""
        file = save({"file": data[:at] + random.bytes(random.integers(3)) + rest})
        try:
            X, y = read_digits(file)
        except ValueError as error:
            assert str(file) in str(error)
            refused += 1
            continue
        assert X.shape[1] == 784 and X.min() >= 0 and X.max() <= 1
        if kind not in ("idx", "csv"):  # these have no checksum
            check((X, y), labelled="idx" not in kind)
    assert refused > 20


def test_importing_loads_neither_pillow_nor_pandas():
    code = "import sys, nn.digits; print({'PIL', 'pandas'} & set(sys.modules))"
    root = Path(loading.__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root).strip() == b"set()"


@pytest.mark.skipif("GRADWALK_DATA" not in os.environ, reason="needs MNIST")
def test_real_mnist_has_its_known_sizes_and_mean():
    (X, y), (X_test, y_test) = load_mnist(Path(os.environ["GRADWALK_DATA"], "mnist"))
    assert (X.shape, X_test.shape) == ((60_000, 784), (10_000, 784))
    assert (y[:5].tolist(), y_test[:5].tolist()) == ([5, 0, 4, 1, 9], [7, 2, 1, 0, 4])
    assert X.mean() == pytest.approx(0.1307, abs=1e-4)
