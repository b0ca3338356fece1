import os
import random
from itertools import islice
from pathlib import Path

import pytest

from demos import names
from engine import jit


def test_the_first_losses_are_those_of_the_published_run():
    if "GRADWALK_DATA" not in os.environ:
        pytest.skip("needs names.txt in GRADWALK_DATA")
    rng = random.Random(42)
    words = names.read_words(Path(os.environ["GRADWALK_DATA"], "names.txt"))
    alphabet, examples = names.prepare(words, rng)
    model = names.Transformer(len(alphabet) + 1, rng)
    losses = islice(names.train(jit(model.loss), names.adam(model), examples, 1000), 5)
    assert len(model.parameters()) == 4192
    assert list(losses) == pytest.approx([3.3660, 3.4243, 3.1778, 3.0664, 3.2209], abs=5e-5)


def test_compiled_training_follows_eager_training():
    def losses(compile):
        model = names.Transformer(4, random.Random(0))
        examples = [[3, 0, 1, 3], [3, 2, 3], [3, 2, 2, 3]]
        return list(names.train(compile(model.loss), names.adam(model), examples, 6))

    assert losses(jit) == pytest.approx(losses(lambda f: f), rel=1e-8)


def test_it_learns_the_words_of_a_file_and_says_them_back(tmp_path, capsys):
    (tmp_path / "words.txt").write_text("Zoë\nAda\n", encoding="utf-8")
    names.main([str(tmp_path / "words.txt"), "--steps", "200"])
    invented = capsys.readouterr().out.splitlines()[-20:]
    assert {line.strip() for line in invented} == {"Zoë *", "Ada *"}


def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path):
    (tmp_path / "words.txt").write_bytes("\ufeffAda\r\n\r\n  ZOË \r\n\t\r\nomar".encode())
    assert names.read_words(tmp_path / "words.txt") == ["ada", "zoë", "omar"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"\n \n", "has no words"), ("ada".encode("utf-16"), "not UTF-8"), (None, "No such file")],
)
def test_a_file_that_cannot_be_used_gets_a_message_with_the_cause(tmp_path, capsys, content, cause):
    if content is not None:
        (tmp_path / "words.txt").write_bytes(content)
    with pytest.raises(SystemExit):
        names.main([str(tmp_path / "words.txt")])
    assert cause in capsys.readouterr().err


def test_a_word_longer_than_the_context_is_cut_to_fit():
    _, (tokens,) = names.prepare(["ab" * 20], random.Random(0))
    assert tokens == [2, *[0, 1] * 8]
    assert names.Transformer(3, random.Random(0)).loss(tokens).data > 0
