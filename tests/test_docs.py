"""Runs the examples in README.md and docs/, and follows their links."""

import doctest
import linecache
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

FENCE = re.compile(
    r"^ *(?P<fence>`{3,})(?P<kind>\w*)[^\n]*\n(?P<code>.*?)^ *(?P=fence)", re.M | re.S
)
LINK = re.compile(r"""(?:\]\(|\b(?:src|href)=["']|^\[[^\]^]+\]: +)([^\s)"']+)""", re.M)


def run_examples(page):
    """Run a page's Python blocks as one script, with the page's own line numbers in errors."""
    text = page.read_text(encoding="utf-8")
    script = sys.modules["__main__"] = ModuleType("__main__")  # where pickle looks for classes
    for block in FENCE.finditer(text):
        if block["kind"] != "python":
            continue
        code, line = textwrap.dedent(block["code"]), text.count("\n", 0, block.start("code"))
        if code.lstrip().startswith(">>>"):
            test = doctest.DocTestParser().get_doctest(code, {}, page.name, str(page), line)
            test.globs = vars(script)  # get_doctest would copy it
            runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
            if runner.run(test, out=sys.stderr.write, clear_globs=False).failed:
                sys.exit(1)
        else:
            name, code = f"{line}:{page}", "\n" * line + code
            linecache.cache[name] = len(code), None, code.splitlines(True), name  # as notebooks do
            exec(compile(code, name, "exec"), vars(script))


def failure(page, folder):
    """Return what went wrong in a page's examples, or None.

    Each page gets its own interpreter, so that none leans on another's imports, seeds or settings.
    """
    command = [sys.executable, "-X", "utf8", __file__, page]
    run = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", timeout=300)
    return run.stderr if run.returncode else None


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ +(.*?) *$", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page):
    broken = []
    for link in LINK.findall(re.sub(r"`[^`]*`", "", prose(page))):
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        names_a_heading = url.fragment and target.suffix == ".md"
        if not target.exists() or (names_a_heading and url.fragment not in anchors(target)):
            broken.append(link)
    return broken


@each_page
def test_the_examples_of_a_page_run_as_written(page, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    if (message := failure(page, tmp_path)) is not None:
        pytest.fail(message, pytrace=False)


@each_page
def test_the_links_and_images_of_a_page_resolve(page):
    assert broken_links(page) == []


@pytest.mark.parametrize(
    ("last", "message"), [(">>> b\n3", "Expected:\n    3\nGot:\n    2"), ("b / 0", "ZeroDivision")]
)
def test_blocks_share_their_names_and_a_wrong_one_is_found_by_line(tmp_path, last, message):
    blocks = ["a = 1", ">>> b = a + 1", last]
    page = tmp_path / "page.md"
    page.write_text("".join(f"```python\n{code}\n```\n" for code in blocks))
    found = failure(page, tmp_path)
    assert message in found
    assert 'page.md", line 8' in found


def test_missing_files_and_headings_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# Use `jit`\n[a](page.md#use-jit) [b](https://example.org) `f[0](x)`\n"
        '[c](#gone) ![d](gone.svg) <img src="gone.png">\n\n[e]: gone.md\n'
    )
    assert broken_links(page) == ["#gone", "gone.svg", "gone.png", "gone.md"]


if __name__ == "__main__":
    run_examples(Path(sys.argv.pop()))
