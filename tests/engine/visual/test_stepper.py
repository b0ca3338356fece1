import pytest

from engine import Value
from engine.visual import stepper, walk


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_context(offline=True).new_page()


@pytest.fixture
def visit(tab, tmp_path):
    """Open a file, and afterwards check that it raised nothing and fetched nothing."""
    trouble = []

    def failed(error):
        trouble.append(error)

    def fetched(request):
        if not request.url.startswith((tmp_path.as_uri(), "data:")):
            trouble.append(request.url)

    def open_file(path):
        tab.goto(path.as_uri())
        return tab

    tab.on("pageerror", failed)
    tab.on("request", fetched)
    yield open_file
    tab.remove_listener("pageerror", failed)
    tab.remove_listener("request", fetched)
    assert trouble == []


def texts(page, selector):
    return [text.strip() for text in page.locator(selector).all_text_contents()]


def cards(page):
    nodes = [text.split() for text in texts(page, ".node")]
    return {words[0]: (words[-3], words[-1]) for words in nodes if "grad" in words}


def test_keys_buttons_and_slider_step_through_both_passes(used_twice, visit, tmp_path):
    page = visit(walk(used_twice[2]).save_as(tmp_path / "y.html"))
    start = {"x": ("1", "?"), "h": ("?", "?"), "v1": ("?", "?"), "y": ("?", "?")}
    assert cards(page) == start

    page.keyboard.press("ArrowRight")
    assert texts(page, ".phase, .sum b") == ["Forward", "3 × 1", "=", "3"]
    assert cards(page) == start | {"h": ("3", "?")}

    page.get_by_role("slider").fill("7")
    assert texts(page, ".phase, .sum b") == ["Backward", "1", "×", "3", "=", "3", "→", "1 + 3 = 4"]
    assert texts(page, ".note")[0].startswith("h waits for 1 more contribution")
    assert cards(page)["h"] == ("3", "4")

    page.keyboard.press("ArrowRight")
    assert cards(page)["h"] == ("3", "7")
    page.keyboard.press("End")
    page.get_by_label("Step forward").dispatch_event("click")
    assert texts(page, ".sum b") == ["7", "×", "3", "=", "21", "→", "21"]
    assert cards(page) == {"x": ("1", "21"), "h": ("3", "7"), "v1": ("9", "1"), "y": ("12", "1")}

    page.get_by_label("Step back").click()
    assert cards(page)["x"] == ("1", "?")
    page.locator(".steps tbody tr").nth(1).click()
    assert cards(page)["h"] == ("3", "1")
    page.keyboard.press("Home")
    assert cards(page) == start


def test_two_steppers_on_one_page_do_not_interfere(used_twice, visit, tmp_path):
    path = tmp_path / "two.html"
    path.write_text(stepper.page("two", walk(used_twice[2])._repr_html_() * 2), encoding="utf-8")
    page = visit(path)
    first, second = page.locator(".gradwalk").all()
    first.get_by_label("Step forward").click()
    page.keyboard.press("ArrowRight")
    second.get_by_role("slider").fill("10")
    assert texts(page, ".count") == ["2 / 10", "10 / 10"]
    assert (cards(first)["h"], cards(second)["h"]) == (("3", "?"), ("3", "7"))


def test_labels_appear_as_typed_and_never_as_markup(label, visit, tmp_path):
    y = Value(3.0, label).exp()
    y.label = label
    page = visit(walk(y).save_as(tmp_path / "y.html"))
    page.keyboard.press("End")
    assert page.locator(".title").inner_text() == f"{label} = exp({label}) sends back to {label}"
    assert page.locator(".steps td").nth(2).inner_text() == label
    assert texts(page, "#box0 text")[:-5] == label.split("\n")
    assert texts(page, "#box0 text")[-3:] == ["3", "grad", "20.09"]
    assert page.title() == f"The backward pass of {label}".replace("\n", " ")
