// Turns the image and the table beside `script` into a stepper. A shadow root keeps its ids and
// styles apart from the page's and from those of other steppers.
function stepper(script, { frames, style }) {
  const host = script?.parentElement;
  if (!host?.classList.contains("gradwalk") || host.shadowRoot) return;
  const root = host.attachShadow({ mode: "open" });
  root.innerHTML = `<style>${style}</style>
    <div class="controls">
      <button class="back" aria-label="Step back">← Back</button>
      <button class="next" aria-label="Step forward">Next →</button>
      <input type="range" min="0" max="${frames.length - 1}" aria-label="Step">
      <span class="count"></span>
    </div>
    <div class="story" aria-live="polite">
      <div><span class="phase"></span><span class="title"></span></div>
      <div class="sum"></div>
      <div class="note"></div>
    </div>
    <div class="picture"></div>
    <div class="steps"></div>`;
  const part = (selector) => root.querySelector(selector);
  const all = (selector) => root.querySelectorAll(selector);

  const encoded = host.querySelector("img").src.split(",")[1];
  const source = new TextDecoder().decode(Uint8Array.from(atob(encoded), (c) => c.charCodeAt(0)));
  const svg = new DOMParser().parseFromString(source, "image/svg+xml").documentElement;
  svg.querySelectorAll("title").forEach((title) => title.remove());
  svg.style.minWidth = `${0.7 * svg.viewBox.baseVal.width}px`;
  part(".picture").append(svg);
  part(".steps").append(host.querySelector("table").cloneNode(true));
  const rows = all("tbody tr");
  const firstRow = frames.length - rows.length;

  function paint(id, [data, grad, ink, fill]) {
    const box = root.getElementById(id);
    const [dataText, , gradText] = [...box.querySelectorAll("text")].slice(-3);
    dataText.textContent = data;
    gradText.textContent = grad;
    gradText.setAttribute("fill", ink);
    box.querySelector("path, polygon").setAttribute("fill", fill);
    box.classList.toggle("unknown", data === "?");
  }

  function captioned([text, caption]) {
    const element = document.createElement("span");
    element.appendChild(document.createElement("b")).textContent = text;
    element.appendChild(document.createElement("small")).textContent = caption;
    return element;
  }

  // Scrolls only `pane`: scrollIntoView would also move the page from under the buttons.
  function bringIntoView(pane, element) {
    const outer = pane.getBoundingClientRect();
    const inner = element.getBoundingClientRect();
    if (inner.left < outer.left || inner.right > outer.right)
      pane.scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
    if (inner.top < outer.top + 30 || inner.bottom > outer.bottom)
      pane.scrollTop += (inner.top + inner.bottom - outer.top - outer.bottom) / 2;
  }

  let at = 0;
  function show(wanted) {
    at = Math.max(0, Math.min(frames.length - 1, wanted));
    const { phase, title, note = "", sum = [], light = [], row } = frames[at];
    const past = frames.slice(0, at + 1);
    const cards = Object.assign({}, ...past.map((frame) => frame.cards));
    const revealed = past.flatMap((frame) => frame.reveal ?? []);
    for (const [id, card] of Object.entries(cards)) paint(id, card);
    for (const element of all(".node, .edge")) {
      element.classList.toggle("lit", light.includes(element.id));
      element.classList.toggle("revealed", revealed.includes(element.id));
    }
    rows.forEach((tr, k) => (tr.className = k === row ? "lit" : k <= row ? "" : "later"));
    part(".phase").textContent = phase;
    part(".title").textContent = title;
    part(".note").textContent = note;
    part(".sum").replaceChildren(...sum.map(captioned));
    part(".count").textContent = `${at} / ${frames.length - 1}`;
    part("input").value = at;
    part(".back").ariaDisabled = at === 0;
    part(".next").ariaDisabled = at === frames.length - 1;
    if (light.length) bringIntoView(part(".picture"), root.getElementById(light[0]));
    if (row !== undefined) bringIntoView(part(".steps"), rows[row].cells[0]);
  }

  part(".back").onclick = () => show(at - 1);
  part(".next").onclick = () => show(at + 1);
  part("input").oninput = (event) => show(Number(event.target.value));
  rows.forEach((tr, k) => (tr.onclick = () => show(firstRow + k)));
  host.tabIndex = 0;
  host.dataset.lmSuppressShortcuts = "true"; // or JupyterLab takes the arrow keys
  host.onkeydown = (event) => {
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: Infinity }[event.key];
    if (to === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation();
    show(to);
  };
  show(0);
  if (document.body.classList.contains("gradwalk-page")) host.focus({ preventScroll: true });
}
