"""Train a character-level transformer, written one scalar at a time, and let it invent names.

    python demos/names.py [words.txt]

The model and its training follow Andrej Karpathy's microgpt, and give its losses on its names.
"""

import argparse
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

import nn
from engine import Value, dot, floats, jit, relu, softmax

Vector = list[Value]
Matrix = list[Vector]

WIDTH = 16  # numbers that describe each position
HEAD = 4  # of those, how many each attention head sees
CONTEXT = 16  # positions; longer words are cut

NAMES = """
    ada adela adrian aida alan alba alma amara amelia amir ana anders anika anton aria arlo astrid
    bela benita bianca boris bruno camila carla carmen celia clara dalia damian dana dario delia
    diana dora edda elena eli elias elin elsa emil emilia enzo erik esther eva fabian farah felix
    fiona flora freya gemma greta hana helena henrik hugo ida ilan imani ines ingrid irene iris ivan
    jana jonas joran julia julian kai kamala karim karin kira lara lars leila lena leo leon lina
    linus livia lorena luca lucia maren maria marina mario marta mateo maya mila milan mira nadia
    nela nico nils nina noah nora olga oliver omar oren oskar paula petra priya rafael rania remi
    rina roman rosa ruben salma samir sana sara selena selma silvan simon sofia soren stella talia
    tamara teo tilda tomas una valeria vera viktor viola wanda yara yasmin yuri zara zora
"""


def linear(weights: Matrix, x: Vector) -> Vector:
    return [dot(row, x) for row in weights]


def add(xs: Vector, ys: Vector) -> Vector:
    return [x + y for x, y in zip(xs, ys, strict=True)]


def norm(xs: Vector) -> Vector:
    scale = (dot(xs, xs) / len(xs) + 1e-5) ** -0.5
    return [x * scale for x in xs]


def attend(query: Vector, keys: Matrix, values: Matrix) -> Vector:
    """In each head, average the values, weighted by how well their keys match the query."""
    mixed = []
    for start in range(0, WIDTH, HEAD):
        head = slice(start, start + HEAD)
        shares = softmax([dot(query[head], key[head]) / HEAD**0.5 for key in keys])
        mixed += [dot(shares, [value[i] for value in values]) for i in range(start, start + HEAD)]
    return mixed


class Transformer(nn.Module):
    """One block of attention and one hidden layer, with no biases."""

    def __init__(self, tokens: int, rng: random.Random) -> None:
        def matrix(outputs: int, inputs: int = WIDTH) -> Matrix:
            return [[Value(rng.gauss(0, 0.08)) for _ in range(inputs)] for _ in range(outputs)]

        self.letters, self.positions, self.output = matrix(tokens), matrix(CONTEXT), matrix(tokens)
        self.query, self.key, self.value, self.merge = (matrix(WIDTH) for _ in range(4))
        self.up, self.down = matrix(4 * WIDTH), matrix(WIDTH, 4 * WIDTH)

    def read(self, token: int, keys: Matrix, values: Matrix) -> Vector:
        """Add a token to the keys and values of those before it; return logits for the next."""
        x = norm(add(self.letters[token], self.positions[len(keys)]))
        h = norm(x)
        keys.append(linear(self.key, h))
        values.append(linear(self.value, h))
        x = add(x, linear(self.merge, attend(linear(self.query, h), keys, values)))
        x = add(x, linear(self.down, [relu(a) for a in linear(self.up, norm(x))]))
        return linear(self.output, x)

    def loss(self, tokens: Sequence[int]) -> Any:
        """Return the mean surprise at each token, given those before it."""
        keys: Matrix = []
        values: Matrix = []
        losses = [
            nn.cross_entropy(self.read(tokens[i], keys, values), tokens[i + 1])
            for i in range(len(tokens) - 1)
        ]
        return sum(losses) / len(losses)


def read_words(path: Path) -> list[str]:
    """Return the word on each line that has one, in lower case."""
    try:
        lines = path.read_text(encoding="utf-8-sig").lower().splitlines()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it again as UTF-8") from None
    words = [line.strip() for line in lines if line.strip()]
    if not words:
        raise ValueError(f"{path} has no words: it needs one on each line")
    return words


def prepare(words: list[str], rng: random.Random) -> tuple[list[str], list[list[int]]]:
    """Return the alphabet, and the words shuffled, as tokens. One more token marks both ends."""
    alphabet = sorted(set("".join(words)))
    token, mark = {letter: i for i, letter in enumerate(alphabet)}, len(alphabet)
    examples = [[mark, *(token[letter] for letter in word), mark][: CONTEXT + 1] for word in words]
    rng.shuffle(examples)
    return alphabet, examples


def adam(model: Transformer) -> nn.Adam:
    return nn.Adam(model.parameters(), lr=0.01, betas=(0.85, 0.99), eps=1e-8)


def train(
    fast: Callable[[list[int]], Value], optimizer: nn.Adam, examples: list[list[int]], steps: int
) -> Iterator[float]:
    """Learn from one word a step, and yield its loss."""
    for step in range(steps):
        optimizer.lr = 0.01 * (1 - step / steps)
        loss = fast(examples[step % len(examples)])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss.data


def invent(model: Transformer, alphabet: list[str], rng: random.Random) -> str:
    """Draw one letter after another, until the model draws the end mark."""
    keys: Matrix = []
    values: Matrix = []
    word, token = "", len(alphabet)
    while len(word) < CONTEXT:
        logits = floats(model.read(token, keys, values))
        choices = range(len(alphabet) + 1 if word else len(alphabet))  # no word ends at once
        (token,) = rng.choices(choices, softmax(2 * logits[choices]))  # 2: favour likely letters
        if token == len(alphabet):
            break
        word += alphabet[token]
    return word


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Train a small transformer to invent names.")
    parser.add_argument("words", nargs="?", type=Path, help="a text file with a word on each line")
    parser.add_argument("--steps", type=int, default=1000, help="words to learn from (1000)")
    parser.add_argument("--seed", type=int, default=42)
    options = parser.parse_args(arguments)
    try:
        words = read_words(options.words) if options.words else NAMES.split()
    except (OSError, ValueError) as error:
        parser.error(str(error))

    rng = random.Random(options.seed)
    alphabet, examples = prepare(words, rng)
    model = Transformer(len(alphabet) + 1, rng)
    print(f"{len(words):,} words, {len(alphabet)} letters, {len(model.parameters()):,} weights")

    fast = jit(model.loss)  # words of all lengths soon share one trace
    losses = []
    for step, loss in enumerate(train(fast, adam(model), examples, options.steps), start=1):
        losses.append(loss)
        if step % 100 == 0 or step == options.steps:
            print(f"step {step:5}   loss {mean(losses[-100:]):.4f}")

    print("\nInvented (* is in the list already):")
    for _ in range(20):
        word = invent(model, alphabet, rng)
        print(f"  {word.capitalize()}{' *' if word in words else ''}")


if __name__ == "__main__":
    main()
