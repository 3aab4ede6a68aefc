// Conveniences. Every page can be read and used without them.

const all = (selector) => [...document.querySelectorAll(selector)];

function copyOnClick(button, source) {
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(source);
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

for (const button of all("[data-copy]")) {
  copyOnClick(button, document.getElementById(button.dataset.copy));
}
for (const block of all(".code")) {
  const button = Object.assign(document.createElement("button"), { className: "button", textContent: "Copy" });
  copyOnClick(block.appendChild(button), block.querySelector("code"));
}
for (const button of all("[data-unfold]")) {
  button.addEventListener("click", () => {
    const open = button.ariaPressed !== "true";
    button.ariaPressed = open;
    for (const details of all("main details")) details.open = open;
  });
}

const here = document.querySelector(".contents .links a:not(.elsewhere)");
if (here) here.closest("ul").scrollTop = here.offsetTop - here.closest("ul").offsetTop - 40;

/** Where a text occurs in an element, in any letter case, even across its children. */
function rangesOf(text, element) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const nodes = [];
  let whole = "";
  while (walker.nextNode()) {
    nodes.push([walker.currentNode, whole.length]);
    whole += walker.currentNode.data;
  }
  const place = (offset) => {
    const [node, start] = nodes.findLast(([, start]) => start <= offset);
    return [node, offset - start];
  };
  const pattern = text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replaceAll(" ", "\\s+");
  return [...whole.matchAll(new RegExp(pattern, "gi"))].slice(0, 200).map((match) => {
    const range = new Range();
    range.setStart(...place(match.index));
    range.setEnd(...place(match.index + match[0].length));
    return range;
  });
}

/** Mark what was searched for, which leaves the text itself as it is, and bring it into view. */
function showFound(text) {
  const ranges = all("main .turn").flatMap((turn) => rangesOf(text, turn));
  CSS.highlights?.set("found", new Highlight(...ranges));
  const target = document.getElementById("target");
  const isShown = (range) => !range.startContainer.parentElement.closest("summary");
  const first = ranges.find((range) => target?.contains(range.startContainer) && isShown(range));
  if (!first) return;
  const box = first.startContainer.parentElement.closest("pre, .diff");
  box?.scrollBy(0, first.getBoundingClientRect().top - box.getBoundingClientRect().top - 60);
  const { top } = first.getBoundingClientRect();
  if (top > innerHeight * 0.8) scrollBy(0, top - innerHeight / 2);
}

const sought = document.querySelector("[data-find]")?.dataset.find.trim();
if (sought) addEventListener("load", () => requestAnimationFrame(() => showFound(sought)));

/** Focus the next or the previous turn, session or hit. */
function move(step) {
  const stops = all(".turn, .sessions a");
  const at = stops.findIndex((stop) => stop.contains(document.activeElement));
  const next = at < 0 ? stops.find((stop) => stop.getBoundingClientRect().top >= 0) : stops[at + step];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: next.matches(".turn") ? "start" : "nearest" });
}

const keys = {
  "/": () => document.querySelector(".bar input[type=search]").select(),
  j: () => move(1),
  k: () => move(-1),
  "[": () => document.querySelector("a[rel=prev]")?.click(),
  "]": () => document.querySelector("a[rel=next]")?.click(),
};
addEventListener("keydown", (event) => {
  if (event.target.matches("input")) {
    if (event.key === "Escape") event.target.blur();
  } else if (Object.hasOwn(keys, event.key) && !(event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
    keys[event.key]();
  }
});
