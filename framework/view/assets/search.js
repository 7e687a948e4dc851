// Search by any name that the picture shows. The index is asked for at first use: a big one is megabytes.
const MOST_RESULTS = 50;

// A module's path is written with dots in code and with slashes in scopes, and nobody types an en dash.
const folded = (text) => text.toLowerCase().replace(/\s*[/›]\s*/g, ".").replace(/–/g, "-");

// The columns are those of index.py. `names` are what an entry is called, and `around` is where it is.
function searchEntries({ variables, ops, groups, findings }) {
  const paths = {};
  for (const [title, id, parent] of groups) paths[id] = paths[parent] ? `${paths[parent]} › ${title}` : title;
  const entry = (text, id, kind, where, names, around = "", more = {}) =>
    ({ text, id, kind, where, names: [text, ...names].filter(Boolean).map(folded), around: folded(around), ...more });
  const op = (suffix) => ([type, id, place, parent, scope, output]) => {
    const where = [scope || paths[parent], output].filter(Boolean).join(" → ");
    const names = [type + suffix, place, place.split(" · ").pop()];
    return entry(type.replace(/^pd_op\./, "") + suffix, id, place, where, names, `${paths[parent] ?? ""} ${scope} ${output}`, { grad: Boolean(suffix) });
  };
  return {
    plain: [
      ...findings.map(([code, id, message]) => entry(code, id, "finding", message, [])),
      ...groups.map(([title, id, parent, scope, span]) => entry(title, id, `group, ${span}`, paths[parent], [paths[id], scope])),
      ...ops.map(op("")),
      ...variables.map(([name, id]) => entry(name, id, "variable", "", [], "", { variable: name })),
    ],
    gradOps: ops.filter((columns) => columns[6]).map(op("_grad")),
    gradients: variables.map(([name, id]) => entry(name + GRADIENT_SUFFIX, id, "gradient", "", [], "", { variable: name, grad: true })),
  };
}

// The lower, the better; -1 if it does not match. A clipped name may be typed as it is shown, with its "…".
function rank({ names, around }, query, terms) {
  if (names.includes(query)) return 0;
  if (names.some((name) => name.endsWith(`.${query}`))) return 1;
  if (names[0].startsWith(query)) return 2;
  if (names[0].includes(query)) return 3;
  if (names.some((name) => name.includes(query))) return 4;
  return terms.every((term) => around.includes(term) || names.some((name) => name.includes(term))) ? 5 : -1;
}

class Search {
  constructor(askForIndex, choose, leave) {
    Object.assign(this, { askForIndex, choose, leave });
    this.list = element("div", { class: "results", role: "listbox", hidden: "", onmousedown: (event) => event.preventDefault() });
    this.input = element("input", {
      type: "search", role: "combobox", placeholder: "Search ops and variables", "aria-label": "Search ops and variables",
      autocomplete: "off", spellcheck: "false",
      onfocus: () => this.update(),
      oninput: () => this.update(),
      onblur: () => { this.list.hidden = true; },
      onkeydown: (event) => this.key(event),
    });
    this.root = element("div", { class: "search" }, this.input, this.list);
  }

  setIndex(index) {
    this.entries = searchEntries(index);
    if (this.input.matches(":focus")) this.update();
    if (this.entered) this.pick(0);
  }

  forgetIndex() {
    Object.assign(this, { entries: null, asked: false });
  }

  matches(query) {
    const { plain, gradOps, gradients } = this.entries, ranks = [[], [], [], [], [], []];
    // "op 93" is one name: as two words it would match every op near a 93.
    const terms = query.match(/\bop \d+|[^\s…]+/g) ?? [query];
    // Every op has a grad op and every variable a gradient, so those are listed only when they are asked for.
    for (const entries of [plain, /_g|grad/.test(query) ? gradOps : [], query.includes("@") ? gradients : []]) {
      for (const entry of entries) ranks[rank(entry, query, terms)]?.push(entry);
    }
    return ranks.flat();
  }

  update() {
    if (!this.entries && !this.asked) {
      this.asked = true;
      this.askForIndex();
    }
    const query = folded(this.input.value.trim()), all = query && this.entries ? this.matches(query) : [];
    const left = all.length - MOST_RESULTS;
    this.found = all.slice(0, MOST_RESULTS);
    const note = !this.entries ? "Searching…" : !all.length ? "Nothing matches." : left > 0 && `${left.toLocaleString("en")} more`;
    this.list.replaceChildren(...this.found.map((entry, position) =>
      element("div", { role: "option", onclick: () => this.pick(position) },
        element("code", {}, entry.text), element("span", { class: "quiet" }, entry.kind),
        entry.where && element("span", { class: "quiet where" }, entry.where))));
    if (note) this.list.append(element("div", { class: "quiet" }, note));
    this.list.hidden = !query;
    this.highlight(0);
  }

  highlight(position) {
    this.position = Math.max(0, Math.min(position, this.found.length - 1));
    this.found.forEach((_, each) => this.list.children[each].setAttribute("aria-selected", each === this.position));
    const row = this.list.children[this.position];
    if (row) this.list.scrollTop = row.offsetTop - this.list.clientHeight / 2;
  }

  pick(position) {
    this.entered = !this.entries; // Enter came before the index
    if (!this.found[position]) return;
    this.list.hidden = true;
    this.choose(this.found[position]);
  }

  key(event) {
    event.stopPropagation();
    if (event.isComposing) return;
    if (event.key === "Enter") this.pick(this.position);
    else if (event.key === "ArrowDown") this.highlight(this.position + 1);
    else if (event.key === "ArrowUp") this.highlight(this.position - 1);
    else if (event.key === "Escape") {
      this.input.value = "";
      this.entered = false;
      this.leave();
    } else return;
    event.preventDefault();
  }
}
