// The toolbar and the legend.
const MODES = { forward: "Forward", grad: "Grad", both: "Side by side" };
const KEYS = "Drag to pan and scroll to zoom. Up and Down select, T toggles stop_gradient, Enter opens a group, " +
  "Backspace closes one, / searches, 0 fits.";

function toolbar(canvas, exports) {
  const button = (text, label, onclick, more = {}) => element("button", { title: label, "aria-label": label, onclick, ...more }, text);
  const joined = (label, buttons) => element("div", { class: "joined", role: "group", "aria-label": label }, buttons);
  return element("div", { class: "toolbar" },
    joined("View", Object.entries(MODES).map(([mode, text]) => button(text, text, () => canvas.chooseMode(mode), { "data-mode": mode }))),
    canvas.search.root,
    joined("Zoom", [
      button("−", "Zoom out", () => canvas.camera.zoom(0.8)),
      button("+", "Zoom in", () => canvas.camera.zoom(1.25)),
      button("Fit", "Fit", () => canvas.fit()),
    ]),
    button("Overview", "Overview", () => canvas.send({ action: "overview" }), { "data-overview": "" }),
    exports && joined("Export", ["SVG", "DOT", "HTML"].map((format) =>
      button(format, `Export as ${format}`, () => canvas.exportAs(format.toLowerCase())))),
    canvas.fold && element("button", {
      "data-fold": "",
      onclick: () => {
        canvas.keepPanel = canvas.folded;
        canvas.setFolded(!canvas.folded);
      },
    }, "Hide panel"));
}

function legend(used) {
  return Object.entries(MARKS.legend).filter(([name]) => used.includes(name))
    .map(([, [shapes, meaning]]) => element("span", {}, mark(shapes), meaning));
}

function pane(side, caption) {
  const node = element("div", { class: "pane", "data-side": side });
  node.innerHTML = '<svg class="picture"><g class="world"></g></svg>';
  node.append(element("span", { class: "quiet" }, caption));
  return node;
}
