import io
import os
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

from nn.digits import read_digit_image

SEVEN = [[(0, 0), (0.7, 0), (0.25, 1)]]
FIVE = [[(0.1, 0), (0, 0.45), (0.6, 0.5), (0.6, 0.9), (0, 1)], [(0.25, 0), (0.7, 0)]]


def strokes(lines=SEVEN, size=120, pen=13, frame=(240, 320), at=(70, 50)):
    """Return a drawing as 1 where there is ink and 0 where there is none."""
    picture = Image.new("L", frame[::-1])
    for line in lines:
        points = [(at[0] + size * x, at[1] + size * y) for x, y in line]
        ImageDraw.Draw(picture).line(points, 255, pen, joint="curve")
    return np.asarray(picture) / 255


def grey(tones):
    return Image.fromarray((np.clip(tones, 0, 1) * 255).astype(np.uint8))


def transparent(tones, opacity):
    return Image.merge("LA", [grey(tones + 0 * opacity), grey(opacity)]).convert("RGBA")


def photo(ink, light=lambda x, y: 1):
    y, x = np.indices(ink.shape) / np.reshape(ink.shape, (2, 1, 1))
    tones = (0.9 - 0.3 * x - 0.2 * y) * light(x, y) * (1 - 0.6 * ink)
    tones[-30:-28, -40:-38] = 0  # a speck
    return grey(tones + np.random.default_rng(0).normal(0, 0.01, ink.shape))


@pytest.fixture
def read(tmp_path):
    def read(picture, format="PNG", **options):
        picture.save(tmp_path / "digit", format, **options)
        return read_digit_image(tmp_path / "digit")

    return read


def likeness(one, other):
    """Return the cosine of two rows, allowing for centring that rounds the other way."""
    shifts = [28 * down + across for down in (-1, 0, 1) for across in (-1, 0, 1)]
    return (
        max(np.roll(one, shift) @ other for shift in shifts)
        / np.linalg.norm(one)
        / np.linalg.norm(other)
    )


def test_the_row_is_boxed_and_centred_as_mnist_is(read):
    row = read(grey(1 - strokes()))
    assert (row.shape, row.dtype, row.min(), row.max()) == ((784,), np.float32, 0, 1)
    picture = row.reshape(28, 28)
    assert picture.any(axis=1).sum() == 20
    for places in np.indices((28, 28)):
        assert np.average(places, weights=picture) == pytest.approx(14, abs=0.5)
    assert (
        picture[:11].any(axis=0).sum() > 1.5 * picture[18:].any(axis=0).sum()
    )  # the bar is on top
    assert likeness(row, read(grey(1 - strokes(FIVE)))) < 0.7


SHEET = np.pad(np.ones((200, 280)), 20)
PICTURES = {
    "light on dark": lambda ink: grey(ink),
    "faint": lambda ink: grey(0.8 - 0.15 * ink),
    "one bit": lambda ink: grey(1 - ink).convert("1"),
    "palette": lambda ink: grey(1 - ink).convert("P"),
    "16 bits": lambda ink: Image.fromarray((60000 - 40000 * ink).astype(np.uint16)),
    "black on nothing": lambda ink: transparent(0, ink),
    "white on nothing": lambda ink: transparent(1, ink),
    "sheet on nothing": lambda ink: transparent(SHEET - ink, SHEET),
    "small": lambda ink: grey(1 - ink).reduce(6),
    "cropped": lambda ink: grey(1 - ink).crop(grey(ink).getbbox()),
    "cropped, light on dark": lambda ink: grey(ink).crop(grey(ink).getbbox()),
    "uneven paper": photo,
    "shadow": lambda ink: photo(ink, lambda x, y: np.where(x + y / 3 > 0.5, 0.55, 1)),
    "ruled paper": lambda ink: photo(ink, lambda x, y: np.where(y * 8 % 1 < 0.05, 0.8, 1)),
    "sheet on a table": lambda ink: photo(ink, lambda x, y: 0.2 + 0.8 * SHEET),
}


@pytest.mark.parametrize("lines", [SEVEN, FIVE])
@pytest.mark.parametrize("kind", PICTURES)
def test_every_kind_of_picture_gives_the_same_digit(kind, lines, read):
    ink = strokes(lines)
    assert likeness(read(PICTURES[kind](ink)), read(grey(1 - ink))) > 0.9


def test_a_thin_pen_in_a_large_photo_is_widened(read):
    row = read(photo(strokes(size=700, pen=4, frame=(1500, 2000), at=(900, 400))), "JPEG")
    bold = read(grey(strokes()))
    assert likeness(row, bold) > 0.85
    assert row.sum() == pytest.approx(bold.sum(), rel=0.2)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_cameras_rotation_is_undone(mode, read):
    upright, exif = grey(1 - strokes()).convert(mode), Image.Exif()
    exif[0x0112] = 6
    row = read(upright.rotate(90, expand=True), "JPEG", exif=exif)
    assert likeness(row, read(upright, "JPEG")) > 0.99


def test_a_faulty_camera_tag_does_not_stop_the_rotation(read):
    upright, exif = grey(1 - strokes()), Image.Exif()
    exif.update({0x0112: 3, 0x010F: "camera"})
    faulty = exif.tobytes().replace(b"\x01\x0f", b"\x01\x1a")  # a resolution that is text
    assert likeness(read(upright.rotate(180), "JPEG", exif=faulty), read(upright)) > 0.99


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_orientation_without_a_value_is_ignored(read):
    upright, exif = grey(1 - strokes()), Image.Exif()
    exif[0x0112] = 1
    # A count of two, whose values are then sought past the end of the file.
    faulty = exif.tobytes().replace(b"\0\x03\0\0\0\x01", b"\0\x04\0\0\0\x02")
    assert likeness(read(upright, "JPEG", exif=faulty), read(upright)) > 0.99


@pytest.mark.parametrize(
    "picture", [grey(np.ones((1, 1))), grey(SHEET), transparent(0, 0 * SHEET), photo(0 * SHEET)]
)
def test_a_picture_without_a_digit_is_refused(picture, read):
    with pytest.raises(ValueError, match="shows no digit"):
        read(picture)


def test_other_formats_and_oversized_pictures_are_refused(read, monkeypatch):
    with pytest.raises(ValueError, match="not a PNG or JPEG"):
        read(grey(strokes()), "GIF")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(ValueError, match="too large"):
        read(grey(strokes()))


def test_without_pillow_the_error_says_what_to_install(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    monkeypatch.delitem(sys.modules, "nn.digits.image", raising=False)
    with pytest.raises(ImportError, match="pip install pillow"):
        read_digit_image(save({"digit.png": b""}))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_random_damage_gives_a_row_or_an_error_that_names_the_file(format, save):
    stream, random, exif = io.BytesIO(), np.random.default_rng(2), Image.Exif()
    exif.update({0x0112: 3, 0x010F: "camera", 0x011A: 72.0})
    grey(strokes()).reduce(8).save(stream, format, exif=exif)
    for _ in range(int(os.environ.get("GRADWALK_FUZZ", 60))):
        data = bytearray(stream.getvalue())
        data[random.integers(len(data))] = random.integers(256)
        file = save({"digit": data[: random.integers(4 * len(data))]})
        try:
            row = read_digit_image(file)
        except ValueError as error:
            assert str(file) in str(error)
        else:
            assert row.shape == (784,) and row.min() == 0 and row.max() == 1


def framed(ink, corners, pen=3, turn=0):
    picture = grey(ink)
    ImageDraw.Draw(picture).line(corners, 255, pen)
    return np.asarray(picture.rotate(turn, Image.Resampling.BILINEAR)) / 255


SQUARE = [(30, 25), (210, 25), (210, 205), (30, 205), (30, 25)]


def plotted(draw, axes=lambda ax: None):
    figure, stream = pytest.importorskip("matplotlib.figure").Figure(), io.BytesIO()
    draw(ax := figure.subplots())
    axes(ax)
    figure.savefig(stream)
    return Image.open(stream)


FRAMES = {
    "box": lambda ink: grey(1 - framed(ink, SQUARE)),
    "heavy box": lambda ink: grey(1 - framed(ink, SQUARE, 12)),
    "tilted box": lambda ink: photo(framed(ink, SQUARE, turn=4)),
    "open box": lambda ink: grey(1 - framed(ink, SQUARE[1:])),
    "box that is touched": lambda ink: grey(
        1 - framed(ink, [(40, 20), (190, 20), (190, 172), (40, 172), (40, 20)])
    ),
    "imshow": lambda ink: plotted(lambda ax: ax.imshow(ink[30:190:6, 30:190:6])),
    "imshow, dark ink": lambda ink: plotted(lambda ax: ax.imshow(ink, "gray_r")),
    "two axes": lambda ink: plotted(
        lambda ax: ax.imshow(ink, "gray_r"), lambda ax: ax.spines[["top", "right"]].set_visible(0)
    ),
}


@pytest.mark.parametrize("lines", [SEVEN, FIVE])
@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_is_not_read_as_ink(kind, lines, read):
    ink = strokes(lines)
    assert likeness(read(FRAMES[kind](ink)), read(grey(1 - ink))) > 0.88


@pytest.mark.parametrize(
    ("lines", "holes"),
    [
        ([[(0, 0), (0.55, 0), (0.55, 1), (0, 1), (0, 0)]], 1),
        ([[(0, 0), (0.55, 0), (0.55, 1), (0, 1), (0, 0)], [(0, 0.5), (0.55, 0.5)]], 2),
        ([[(0.55, 0.5), (0.55, 1), (0, 1), (0, 0), (0.55, 0)], [(0, 0.5), (0.55, 0.5)]], 1),
    ],
)
def test_a_digit_of_straight_strokes_is_no_frame(lines, holes, read):
    picture = read(grey(1 - strokes(lines, pen=6))).reshape(28, 28)
    assert ndimage.label(picture < 0.5)[1] == 1 + holes


@pytest.mark.parametrize(
    ("ink", "message"),
    [
        (framed(0 * strokes(), SQUARE), "no digit"),
        (strokes([[(0, 0.5), (1.5, 0.5)]], pen=4), "flat line"),
        (strokes() + strokes(FIVE, at=(190, 50)), "more than one digit"),
    ],
)
def test_an_empty_box_a_line_and_two_digits_are_refused(ink, message, read):
    with pytest.raises(ValueError, match=message):
        read(grey(1 - ink))
