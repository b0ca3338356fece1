import random

import pytest

import nn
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

    def open_file(path, width=1280):
        tab.set_viewport_size({"width": width, "height": 720})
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
    assert texts(page, ".count") == ["result 2 / 3", "step 6 / 6"]
    assert (cards(first)["h"], cards(second)["h"]) == (("3", "?"), ("3", "7"))


def test_labels_appear_as_typed_and_never_as_markup(label, visit, tmp_path):
    y = Value(3.0, label).exp()
    y.label = label
    page = visit(walk(y).save_as(tmp_path / "y.html"))
    page.keyboard.press("End")
    assert page.locator(".title").inner_text() == f"{label} = exp({label}) sends back to {label}"
    assert texts(page, ".near .card b") == [label, label]
    assert page.locator(".steps td").nth(2).inner_text() == label
    assert texts(page, "#box0 text")[:-5] == label.split("\n")
    assert texts(page, "#box0 text")[-3:] == ["3", "grad", "20.09"]
    assert page.title() == f"The backward pass of {label}".replace("\n", " ")


LOST_STEPS = """async (stride) => {
  const root = document.querySelector(".gradwalk").shadowRoot, slider = root.querySelector("input");
  await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
  const lost = [];
  let seen = 0;
  for (let at = Number(slider.max); ; at -= stride, seen++) {
    slider.value = at;
    slider.dispatchEvent(new Event("input"));
    if (!root.querySelector(".count").textContent.startsWith("step")) return [seen, lost];
    const lit = [...root.querySelectorAll(".near .lit")];
    const good = [...lit, ...root.querySelectorAll(".sum b, .sum small, .next")].every((part) => {
      const { left, top, right, bottom, width } = part.getBoundingClientRect();
      const size = parseFloat(getComputedStyle(part).fontSize);
      const legible = size >= 13 && (width || !part.textContent);
      return legible && left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight;
    });
    if (!good || lit.length !== 3 || !root.querySelector(".node.lit")) lost.push(at);
  }
}"""


@pytest.mark.parametrize("width", [1280, 390])
def test_sender_arrow_receiver_and_sum_are_always_in_view(width, visit, tmp_path):
    model, rng = nn.MLP(2, [4, 4, 1], activation="tanh", seed=0), random.Random(0)
    steps = walk(sum((model([rng.random(), rng.random()]) - 1) ** 2 for _ in range(4)))
    page = visit(steps.save_as(tmp_path / "y.html"), width)
    assert page.evaluate(LOST_STEPS, 1) == [len(steps), []]


def test_thousands_of_nodes_can_be_stepped_through(network, visit, tmp_path):
    steps = walk(sum(network([30, 30, 4], by_dot=False)([Value(0.1) for _ in range(30)])))
    page = visit(steps.save_as(tmp_path / "y.html"), 390)
    assert page.evaluate(LOST_STEPS, 500) == [9, []]
    page.keyboard.press("End")
    assert texts(page, ".count") == [f"step {len(steps)} / {len(steps)}"]
    assert texts(page, "tr.lit td")[0::7] == [str(len(steps)), steps[-1].figures()[-1]]


def test_a_presenters_clicker_steps_a_saved_page(used_twice, visit, tmp_path):
    page = visit(walk(used_twice[2]).save_as(tmp_path / "y.html"))
    for key in ("PageDown", "PageDown", "PageDown", "PageUp"):
        page.keyboard.press(key)
    assert texts(page, ".count") == ["result 2 / 3"]


@pytest.mark.parametrize("script_first", [True, False])
def test_in_a_notebook_that_moves_scripts_it_works_and_takes_only_its_own_keys(
    script_first, used_twice, visit, tmp_path
):
    (tmp_path / "host.html").write_text("<body></body>")
    page = visit(tmp_path / "host.html")
    page.evaluate(
        """([html, scriptFirst]) => {
          const output = document.createElement("div"), script = document.createElement("script");
          output.innerHTML = html;
          script.text = output.querySelector("script").text;
          const acts = [() => document.body.append(output), () => document.head.append(script)];
          for (const act of scriptFirst ? acts.reverse() : acts) act();
          window.keys = [];
          document.addEventListener("keydown", (e) => e.defaultPrevented || keys.push(e.key));
        }""",
        [walk(used_twice[2])._repr_html_(), script_first],
    )
    page.keyboard.press("End")
    page.get_by_label("Step forward").click()
    for key in ("ArrowRight", "Escape", "Control+s"):
        page.keyboard.press(key)
    assert texts(page, ".count") == ["result 2 / 3"]
    assert page.evaluate("keys") == ["End", "Escape", "Control", "s"]
    assert page.locator("[data-lm-suppress-shortcuts]").count() == 0
