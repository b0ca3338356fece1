// Plays a walk: one frame to start, one for each result, one to turn round, one for each step back.
const LEGIBLE = 1; // pixels for each unit of the picture, whose smallest text has 12
const NEIGHBOURS = 3;
const PAGE = 200; // rows of the table

function define(tag, style) {
  if (customElements.get(tag)) return;
  const players = new WeakMap();
  customElements.define(tag, class extends HTMLElement {
    connectedCallback() {
      const host = this.parentElement;
      if (!host.shadowRoot) players.set(host, stepper(host, JSON.parse(this.dataset.film), style));
    }
  });
  // On the window, so that a notebook sees every key but these, and never these.
  window.addEventListener("keydown", (event) => {
    const alone = document.querySelector(".gradwalk-page > .gradwalk");
    const move = [...event.composedPath(), alone].map((at) => players.get(at)).find(Boolean);
    const by = { ArrowLeft: -1, PageUp: -1, ArrowRight: 1, PageDown: 1, Home: -1e9, End: 1e9 }[event.key];
    if (!move || !by || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    event.stopPropagation();
    move(by);
  }, true);
}

function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

function unpack(film) {
  const nodes = film.nodes.map(([name, kind, data, box, alone, expression, numbers, parents]) => (
    { name, kind, data, box, alone, expression, numbers, parents, from: 0, grads: [] }));
  const results = nodes.filter((node) => node.parents);
  results.forEach((node, k) => {
    node.from = k + 1;
    node.parents = node.parents.map((index) => nodes[index]);
  });
  const turn = results.length + 1;
  nodes.at(-1).grads.push([turn, "1"]);
  const steps = film.steps.map((row, k) => {
    const [index, position, formula, upstream, local, contribution, total, waiting] = row;
    const node = nodes[index], parent = node.parents[position], before = parent.grads.at(-1)?.[1];
    parent.grads.push([turn + 1 + k, total]);
    return { node, parent, position, formula, upstream, local, contribution, total, waiting, before };
  });
  return { nodes, results, steps, turn };
}

// What frame `at` says, and the node and step that it is about.
function frame({ nodes, results, steps, turn }, at) {
  if (at === 0) {
    const leaves = nodes.filter((node) => !node.parents && node.kind !== "constant").slice(0, 6);
    return {
      phase: "Start", title: "Only the leaves are known", sum: leaves.map((x) => [x.data, x.name]),
      note: "Step with the buttons, the slider or the arrow keys.",
    };
  }
  if (at < turn) {
    const node = results[at - 1], { name, expression, numbers, data } = node;
    return {
      phase: "Forward", count: `result ${at} / ${results.length}`, title: `${name} = ${expression}`, node,
      sum: [[numbers, numbers === expression ? "" : expression], ["=", ""], [data, name]],
    };
  }
  if (at === turn) {
    const node = nodes.at(-1), { name } = node;
    return {
      phase: "Backward", title: `Start from ${name}`, sum: [["1", `grad of ${name}`]], node,
      note: `Nudge ${name}, and ${name} moves by just as much. So its own gradient is 1.`,
    };
  }
  const step = steps[at - turn - 1];
  const { node, parent, formula, local, contribution, total, waiting, before } = step;
  const name = parent.kind === "constant" ? `the constant ${parent.name}` : parent.name;
  const [until, so] = parent.parents ? [" before it may pass its gradient on", ", so it may now be passed on"] : ["", ""];
  return {
    phase: "Backward", count: `step ${at - turn} / ${steps.length}`, node, step,
    title: `${node.name} = ${node.expression} sends back to ${name}`,
    sum: [
      [step.upstream, `upstream: grad of ${node.name}`], ["×", ""],
      [local, `local derivative${formula === local ? "" : `: ${formula}`}`], ["=", ""],
      [contribution, "contribution"], ["→", ""],
      [before && total !== "several" ? `${before} + ${contribution} = ${total}` : total,
        `total for ${name}${waiting ? " so far" : ""}`],
    ],
    note: parent.kind === "constant" ? "Nothing uses the gradient of a constant."
      : waiting ? `${name} waits for ${waiting} more contribution${waiting > 1 ? "s" : ""}${until}.`
      : `The gradient of ${name} is complete${so}.`,
  };
}

// A shadow root keeps a stepper's ids and styles apart from the page's and from other steppers'.
function stepper(host, film, style) {
  const walk = unpack(film), { nodes, steps, turn } = walk, last = turn + steps.length;
  const root = host.attachShadow({ mode: "open" });
  root.innerHTML = `<style>${style}</style>
    <div class="controls">
      <button class="back" aria-label="Step back">← Back</button>
      <button class="next" aria-label="Step forward">Next →</button>
      <input type="range" min="0" max="${last}" aria-label="Step">
      <span class="count"></span>
    </div>
    <div class="story" aria-live="polite">
      <div class="heading"><span class="phase"></span><span class="title"></span></div>
      <div class="sum"></div>
      <div class="note"></div>
    </div>
    <div class="views"><div class="near"></div><div class="picture"></div></div>
    <div class="steps"><table><thead></thead><tbody></tbody></table></div>`;
  const part = (selector) => root.querySelector(selector);
  part("thead").append(make("tr", "", ...film.headings.map((text) => make("th", "", text))));

  const encoded = host.querySelector("img").src.split(",")[1];
  const source = new TextDecoder().decode(Uint8Array.from(atob(encoded), (c) => c.charCodeAt(0)));
  const svg = new DOMParser().parseFromString(source, "image/svg+xml").documentElement;
  svg.querySelectorAll("title").forEach((title) => title.remove());
  part(".picture").append(svg);
  const { width, height } = svg.viewBox.baseVal, folded = nodes.some((node) => !node.alone);
  part(".views").classList.toggle("long", width > 4 * height);
  // A picture that cannot be read whole becomes an overview, beside the step's neighbourhood.
  new ResizeObserver(() => {
    const small = Math.min(host.clientWidth / width, 450 / height) < LEGIBLE;
    part(".views").classList.toggle("split", folded || small);
  }).observe(host);
  for (const box of new Set(nodes.filter((node) => !node.alone).map((node) => node.box))) {
    const texts = [...part(`#box${box}`).querySelectorAll("text")];
    const first = texts.findLastIndex((text) => text.textContent.trim() === "data");
    texts.slice(first).forEach((text) => text.classList.add("final"));
  }

  let at = 0;
  function state(node) {
    const [positive, negative, zero, unknown, broken] = film.colours;
    const colour = (x) => (/inf|NaN/.test(x) ? broken : x > 0 ? positive : x < 0 ? negative : x === "0" ? zero : unknown);
    const data = at >= node.from ? node.data : "?";
    const grad = node.grads.findLast(([from]) => from <= at)?.[1] ?? "?";
    return { data, grad, ink: colour(grad)[0], fill: colour(colour(data) === broken ? data : grad)[1] };
  }

  function card(node, role) {
    const { data, grad, ink, fill } = state(node);
    const element = make("div", `card ${node.kind} ${role}`, make("b", "", node.name));
    const line = (heading, text) => element.appendChild(make("div", "", make("small", "", heading), text));
    if (node.kind !== "constant") {
      line("data", data);
      line("grad", grad).style.color = ink;
    }
    element.style.background = fill;
    return element;
  }

  function showNear({ node, step }) {
    const parents = at === turn ? [] : [...(node?.parents ?? []).entries()].filter(([, parent]) => parent);
    const place = parents.findIndex(([position]) => position === step?.position);
    const first = Math.max(0, Math.min(place - 1, parents.length - NEIGHBOURS));
    const rows = parents.slice(first, first + NEIGHBOURS).map(([position, parent]) => {
      const role = !step ? "" : position === step.position ? "lit" : "aside";
      const arrow = make("div", `arrow ${step ? "leftward" : ""} ${role}`, role === "lit" ? `× ${step.local}` : "");
      return make("div", "row", card(parent, role), arrow);
    });
    if (parents.length > rows.length) rows.push(make("small", "", `and ${parents.length - rows.length} more`));
    part(".near").replaceChildren(make("div", "parents", ...rows), node ? card(node, "lit") : "");
  }

  function showPicture({ node, step }) {
    for (const other of nodes.filter((other) => other.alone && other.kind !== "constant")) {
      const { data, grad, ink, fill } = state(other), box = part(`#box${other.box}`);
      const [dataText, , gradText] = [...box.querySelectorAll("text")].slice(-3);
      dataText.textContent = data;
      gradText.textContent = grad;
      gradText.setAttribute("fill", ink);
      box.querySelector("path, polygon").setAttribute("fill", fill);
      box.classList.toggle("unknown", data === "?");
    }
    const lit = [node, step?.parent].map((x) => `box${x?.box}`);
    for (const box of svg.querySelectorAll(".node")) box.classList.toggle("lit", lit.includes(box.id));
    const key = ({ node, parent, position }) => [parent.box, node.box, position];
    const taken = new Set(steps.slice(0, Math.max(0, at - turn)).map((step) => `${key(step)}`));
    const senders = step ? [step.parent] : at < turn ? node?.parents ?? [] : [];
    film.arrows.forEach(([from, to, position], k) => {
      const here = to === node?.box && senders.some((parent) => parent?.box === from);
      const { classList } = part(`#arrow${k}`);
      classList.toggle("lit", here && (!step || position === null || position === step.position));
      classList.toggle("revealed", position === null || taken.has(`${[from, to, position]}`));
    });
    svg.classList.toggle("finished", at === last);
  }

  let page;
  function showTable() {
    const now = at - turn - 1, first = Math.max(0, now - (now % PAGE)), body = part("tbody");
    if (page !== first) body.replaceChildren(...steps.slice(first, first + PAGE).map((step, k) => {
      const { node, parent, formula, upstream, local, contribution, total, waiting } = step;
      const note = waiting ? `waits for ${waiting} more` : parent.kind === "constant" ? "constant" : "complete";
      const cells = [first + k + 1, `${node.name} = ${node.expression}`, parent.name, formula, upstream, local, contribution, total, note];
      const onclick = () => show(turn + 1 + first + k);
      return Object.assign(make("tr", "", ...cells.map((cell) => make("td", "", cell))), { onclick });
    }));
    page = first;
    [...body.rows].forEach((row, k) => (row.className = first + k === now ? "lit" : first + k < now ? "" : "later"));
    // Scrolls only the table: scrollIntoView would also move the page from under the buttons.
    const pane = part(".steps"), top = body.rows[now - first]?.offsetTop ?? 0;
    if (top < pane.scrollTop || top > pane.scrollTop + pane.clientHeight - 30) pane.scrollTop = top - 60;
  }

  function show(wanted) {
    at = Math.max(0, Math.min(last, wanted));
    const now = frame(walk, at);
    for (const name of ["phase", "title", "note", "count"]) part(`.${name}`).textContent = now[name] ?? "";
    const parts = now.sum.map(([text, caption]) => make("span", "", make("b", "", text), make("small", "", caption)));
    part(".sum").replaceChildren(...parts);
    part("input").value = at;
    part(".back").ariaDisabled = at === 0;
    part(".next").ariaDisabled = at === last;
    showNear(at ? now : { node: walk.results[0] });
    showPicture(now);
    showTable();
  }

  part(".back").onclick = () => show(at - 1);
  part(".next").onclick = () => show(at + 1);
  part("input").oninput = (event) => show(Number(event.target.value));
  host.tabIndex = 0;
  host.onkeydown = ({ key }) => {
    if (key === "Escape") host.parentElement.closest("[tabindex]")?.focus();
  };
  show(0);
  return (by) => show(at + by);
}
