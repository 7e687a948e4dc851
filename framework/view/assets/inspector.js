// The panel beside the graph. `details` and `variable` are as details.py makes them.
function inspect(details, variable, actions) {
  const code = (text) => element("code", {}, text);
  const quiet = (text, tag = "p") => text && element(tag, { class: "quiet" }, text);
  const table = (rows) =>
    element("dl", {}, rows.filter((row) => row[1]).flatMap(([key, value]) => [element("dt", {}, key), element("dd", {}, code(value))]));
  const numbers = (each) => [["value", each.value], ["gradient", each.gradient]];

  const flag = (each, text) => {
    const attributes = { role: "switch", "aria-checked": each.stopped, "aria-label": `stop_gradient of ${each.name}` };
    return element("button", { ...attributes, title: "stop_gradient", onclick: () => actions.toggle(each.name) }, text);
  };

  const slot = (each) =>
    element("div", { class: "variable" },
      element("div", {},
        quiet(each.slot, "span"),
        element("button", { class: "link", onclick: () => actions.visit(each.name) }, code(each.name)),
        flag(each, each.stopped ? "stopped" : "stop")),
      quiet([each.shape, each.dtype, each.state].filter(Boolean).join(" · ")),
      table(numbers(each)));

  const source = ({ place, line, first, lines, callers }) => [
    element("h3", {}, place),
    lines.length && element("div", { class: "source" }, lines.map((text, offset) =>
      element("div", first + offset === line ? { class: "blamed" } : {}, code(String(first + offset)), code(text)))),
    ...callers.map(([where, text]) => element("p", { class: "quiet", title: text }, `called from ${where}`)),
  ];

  const header = (title) =>
    element("header", {}, element("h2", {}, title), element("button", { "aria-label": "Close the inspector", onclick: actions.close }, "✕"));

  const parts = [];
  if (variable) {
    parts.push(header(variable.name), quiet(`${variable.kind} · ${variable.state}`));
    parts.push(element("p", {}, flag(variable, `stop_gradient = ${variable.stopped ? "True" : "False"}`)));
    parts.push(table([["shape", variable.shape], ["dtype", variable.dtype], ...numbers(variable)]));
    if (details?.inputs) parts.push(element("h3", {}, `At ${details.title}, ${details.place}`));
  } else {
    parts.push(header(details.title), quiet(details.place));
  }
  if (!details) return parts;
  for (const [name, meaning, unmet] of details.states ?? []) {
    const glyph = `<g class="${unmet ? "unmet" : ""}"><g class="glyph is-${name}">${MARKS.glyphs[name]}</g></g>`;
    parts.push(element("p", { class: "state" }, mark(glyph), meaning));
  }
  if (actions.open) parts.push(element("p", {}, element("button", { onclick: actions.open }, "Open this group")));
  if (details.source) parts.push(...source(details.source));
  for (const each of details.findings) parts.push(element("p", { class: `found ${each.severity}` }, each.message));
  if (details.inputs) {
    for (const [title, list] of [["Outputs", details.outputs], ["Inputs", details.inputs]]) {
      if (list.length) parts.push(element("h3", {}, title), ...list.map(slot));
    }
  }
  for (const [title, rows] of Object.entries(details.tables ?? {})) {
    if (rows.length) parts.push(element("h3", {}, title), table(rows));
  }
  return parts.filter(Boolean);
}
