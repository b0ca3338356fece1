import os
import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import engine
import nn
from demos import digits


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(*arguments):
        digits.main(list(map(str, arguments)))
        return capsys.readouterr().out

    return run


def accuracy(output):
    return float(re.search(r"digits: ([\d.]+)%", output)[1])


def write_kaggle_files():
    labels = np.repeat(np.arange(10), 10)
    pixels = 255 * (np.arange(784) // 79 == labels[:, None])
    np.savetxt("train.csv", np.column_stack([labels, pixels]), "%d", ",")
    np.savetxt("test.csv", pixels, "%d", ",")


def test_with_no_data_it_learns_real_digits_and_then_reads_a_picture(run):
    output = run()
    assert "784-128-10 on 4,000 digits" in output
    assert accuracy(output) > 92
    assert Image.open("out/digits.png").size == (1500, 500)
    for paper, ink in (("ivory", "navy"), ("black", "white")):
        photo = Image.new("RGB", (800, 600), paper)
        ImageDraw.Draw(photo).line([(300, 150), (480, 150), (370, 450)], ink, width=12)
        photo.save("seven.jpg")
        shares = [float(x) for x in re.findall(r"([\d.]+)%", run("--image", "seven.jpg"))]
        assert (len(shares), np.argmax(shares)) == (10, 7)
        assert sum(shares) == pytest.approx(100, abs=0.5)


def test_the_defaults_reach_97_and_a_half_percent_on_mnist(run):
    if "GRADWALK_DATA" not in os.environ:
        pytest.skip("needs mnist in GRADWALK_DATA")
    output = run("--data", Path(os.environ["GRADWALK_DATA"], "mnist"))
    assert "on 60,000 digits" in output and "10,000 test digits" in output
    assert accuracy(output) >= 97.5


def test_kaggles_files_train_with_the_chosen_settings(run):
    write_kaggle_files()
    settings = "--hidden 12 11 --activation tanh --init uniform --optimizer momentum --patience 3"
    output = run(
        "--data", ".", "--batch-size", 8, "--weights", "a/b.safetensors", *settings.split()
    )
    assert "on 72 digits" in output and "20 test digits" in output
    assert accuracy(output) == 100
    assert repr(nn.load("a/b.safetensors")).startswith("MLP(Layer(784 -> 12, tanh), Layer(12 -> 11")


def test_the_picture_counts_each_confusion_and_shows_the_worst_mistake_first():
    y, logits = np.array([1, 2, 2, 3]), np.eye(10)[[1, 5, 5, 8]] * [[9], [1], [2], [7]]
    figure = digits.picture(nn.History(loss=[1.0]), np.zeros((4, 784)), y, logits)
    _, confusion, worst = figure.subfigs
    counts = {text.get_position(): text.get_text() for text in confusion.axes[0].texts}
    assert counts == {(1, 1): "1", (5, 2): "2", (8, 3): "1"}
    titles = [ax.get_title() for ax in worst.axes[:4]]
    assert titles == ["3 read as 8", "2 read as 5", "2 read as 5", ""]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--data nowhere", "is missing"),
        ("--data test.csv", "no labels"),
        ("--data train.csv --activation swish", "one of relu"),
        ("--epochs 0", "at least 1"),
        ("--image seven.png", "without --image first"),
        ("--weights seven.png", "must end in .safetensors"),
    ],
)
def test_what_cannot_be_used_gets_a_message_with_the_cause(run, capsys, arguments, cause):
    write_kaggle_files()
    with pytest.raises(SystemExit):
        run(*arguments.split())
    assert cause in capsys.readouterr().err
    assert not Path("out/digits.safetensors").exists()


def test_the_convolutional_network_learns_and_then_reads_a_picture(run):
    assert accuracy(run("--conv", "--epochs", 4)) > 94
    photo = Image.new("L", (400, 300), "white")
    ImageDraw.Draw(photo).line([(150, 75), (240, 75), (185, 225)], "black", width=8)
    photo.save("seven.png")
    assert "reads as 7" in run("--image", "seven.png")


def test_shifts_are_whole_pixels_up_to_the_limit_and_only_in_training():
    shift, dot = digits.Shift(2, np.random.default_rng(0)), np.zeros((400, 1, 28, 28))
    dot[:, 0, 10, 20] = 1
    _, _, down, across = np.nonzero(engine.jit(shift).map(dot))
    assert set(zip(down - 10, across - 20, strict=True)) == set(product(range(-2, 3), repeat=2))
    assert np.array_equal(nn.predict(shift, dot), dot)
