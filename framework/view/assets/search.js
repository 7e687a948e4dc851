// Search by variable name, op type or group title. The index is asked for at first use: a big one is megabytes.
const MOST_RESULTS = 50;

class Search {
  constructor(askForIndex, choose) {
    this.choose = choose;
    this.list = element("div", { class: "results", role: "listbox", hidden: "", onmousedown: (event) => event.preventDefault() });
    this.input = element("input", {
      type: "search", role: "combobox", placeholder: "Search ops and variables", "aria-label": "Search ops and variables",
      autocomplete: "off", spellcheck: "false",
      onfocus: () => { if (!this.entries) askForIndex(); this.update(); },
      oninput: () => this.update(),
      onblur: () => { this.list.hidden = true; },
      onkeydown: (event) => this.key(event),
    });
    this.root = element("div", { class: "search" }, this.input, this.list);
  }

  setIndex({ variables, ops, groups }) {
    this.entries = [
      ...ops.map(([text, id, index]) => ({ text, id, kind: `op ${index}` })),
      ...variables.map(([text, id]) => ({ text, id, kind: "variable", variable: text })),
      ...groups.map(([text, id]) => ({ text, id, kind: "group" })),
    ];
    for (const entry of this.entries) entry.folded = entry.text.toLowerCase();
    if (this.input.matches(":focus")) this.update();
    if (this.entered) this.pick(0);
  }

  update() {
    const query = this.input.value.trim().toLowerCase(), ranks = [[], [], []];
    for (const entry of (query && this.entries) || []) {
      const at = entry.folded.indexOf(query);
      if (at >= 0) ranks[entry.folded === query ? 0 : at === 0 ? 1 : 2].push(entry);
    }
    const all = ranks.flat(), left = all.length - MOST_RESULTS;
    this.found = all.slice(0, MOST_RESULTS);
    const note = !this.entries ? "Searching…" : !all.length ? "Nothing matches." : left > 0 && `${left.toLocaleString("en")} more`;
    this.list.replaceChildren(...this.found.map((entry, position) =>
      element("div", { role: "option", onclick: () => this.pick(position) },
        element("code", {}, entry.text), element("span", { class: "quiet" }, entry.kind))));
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
    else return;
    event.preventDefault();
  }
}
