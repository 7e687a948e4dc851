// The canvas keeps the mode, the camera and the selection. For anything else it sends its host a request
// ({action: "toggle" | "open" | "close" | "visit" | "overview" | "index" | "export", ...}) and is shown a new picture.
class Canvas {
  constructor(send, { exports, mode = "forward" }) {
    Object.assign(this, { send, selected: null, variable: null, drawn: {} });
    this.panes = { forward: pane("forward", "Forward ↓"), grad: pane("grad", "Backward ↑") };
    this.stage = element("div", {
      class: "stage", tabindex: 0, role: "application", "aria-label": `Graph. ${KEYS}`,
      onclick: (event) => this.click(event), onkeydown: (event) => this.key(event),
    }, Object.values(this.panes));
    this.camera = new Camera(this.stage, () => this.look());
    this.search = new Search(() => send({ action: "index" }), ({ id, variable }) => {
      this.stage.focus({ preventScroll: true });
      send(id.startsWith("g") ? { action: "open", id } : { action: "visit", id, variable });
    });
    this.inspector = element("section", { class: "inspector", "aria-label": "Inspector", "aria-live": "polite", hidden: "" });
    this.notice = element("div", { class: "notice", role: "status", hidden: "" });
    this.root = element("div", { class: "canvas stopgrad" },
      toolbar(this, exports), element("div", { class: "middle" }, this.stage, this.inspector, this.notice), legend());
    this.setMode(mode);
    new ResizeObserver(() => this.resized()).observe(this.root);
  }

  // `goal` says where to look: {id, variable, select, opened, mode}. Without one the view stays where it is.
  show(picture, goal) {
    const before = this.picture?.rects[goal?.id];
    this.picture = picture;
    for (const [side, node] of Object.entries(this.panes)) {
      if (this.drawn[side] !== picture.svg[side]) node.querySelector(".world").innerHTML = this.drawn[side] = picture.svg[side];
    }
    this.root.querySelector("[data-overview]").hidden = !picture.grouped;
    if (goal?.select) Object.assign(this, { selected: goal.id, variable: goal.variable ?? null });
    else if (this.selected && !picture.rects[this.selected]) Object.assign(this, { selected: null, variable: null });
    if (goal?.mode && this.mode === "forward") this.setMode(goal.mode);
    this.showSelection();
    if (!goal) return;
    const after = picture.rects[goal.id];
    // A new layout moves everything: start the flight with the box where it was on the screen.
    if (before && after) this.camera.move({ x: this.camera.x + after[0] - before[0], y: this.camera.y + after[1] - before[1] });
    this.aim(goal, Boolean(this.goal));
  }

  get extent() {
    return this.picture.extent[this.mode === "forward" ? "forward" : "grad"];
  }

  aim(goal, fly) {
    const { camera, extent } = this, rect = this.picture.rects[goal.id];
    this.goal = goal;
    camera.steered = false;
    if (!camera.size.width) return; // in a hidden tab: `resized` comes back here
    if (rect && goal.opened && camera.scaleFor(extent) < LEGIBLE) {
      const around = [rect[0] - 30, rect[1] - 40, rect[2] + 60, rect[3] + 80];
      camera.move(camera.framing(around, [rect[0], rect[1], rect[2], 0]), fly);
    } else {
      const first = Object.values(this.picture.rects).reduce((a, b) => (b[1] < a[1] ? b : a), [0, Infinity, 0, 0]);
      camera.move(camera.framing(extent, rect ?? first, rect ? LEGIBLE : 0.55), fly);
    }
  }

  fit() {
    this.camera.steered = true;
    this.camera.move(this.camera.framing(this.extent, this.extent, 0), true);
  }

  resized() {
    if (this.goal && !this.camera.steered) this.aim(this.goal, false);
    else this.look();
  }

  look() {
    const transform = this.camera.transform;
    for (const world of this.stage.querySelectorAll(".world")) world.setAttribute("transform", transform);
    this.stage.toggleAttribute("data-flying", Boolean(this.camera.flight));
  }

  setMode(mode) {
    this.mode = mode;
    for (const [side, node] of Object.entries(this.panes)) node.hidden = mode !== "both" && mode !== side;
    for (const button of this.root.querySelectorAll("[data-mode]")) button.setAttribute("aria-pressed", button.dataset.mode === mode);
    if (this.picture) this.resized();
  }

  select(id, variable = null) {
    const width = this.camera.size.width;
    Object.assign(this, { selected: id, variable });
    this.showSelection();
    if (this.goal && id) this.goal = { id };
    if (width !== this.camera.size.width) this.resized();
    if (this.picture.rects[id]) this.camera.keepInSight(this.picture.rects[id]);
  }

  showSelection() {
    const { selected: id, picture, stage } = this, twins = picture.twins[id] ?? [];
    for (const box of stage.querySelectorAll(".box")) {
      box.classList.toggle("selected", box.dataset.id === id);
      box.classList.toggle("twin", twins.includes(box.dataset.id));
    }
    for (const edge of stage.querySelectorAll(".edge")) edge.classList.toggle("near", edge.dataset.tail === id || edge.dataset.head === id);
    for (const row of stage.querySelectorAll(".row")) row.classList.toggle("selected", variableOf(row) === this.variable);

    const details = stage.querySelector(".box.selected") && picture.details[id], variable = this.selectedVariable(details);
    const focused = [...this.inspector.querySelectorAll("button")].findIndex((button) => button.matches(":focus"));
    this.inspector.hidden = !details && !variable;
    if (this.inspector.hidden) return;
    this.inspector.replaceChildren(...inspect(details, variable, {
      toggle: (name) => this.send({ action: "toggle", variable: name }),
      visit: (name) => this.send({ action: "visit", variable: name }),
      close: () => this.select(null),
      open: id?.startsWith("g") && (() => this.send({ action: "open", id })),
    }));
    this.inspector.querySelectorAll("button")[focused]?.focus({ preventScroll: true });
    if (this.inspected !== `${id} ${this.variable}`) this.inspector.scrollTop = 0;
    this.inspected = `${id} ${this.variable}`;
  }

  selectedVariable(details) {
    const known = [...(details?.inputs ?? []), ...(details?.outputs ?? []), this.picture.variable];
    if (details?.outputs && !details.inputs && this.variable === null) return details.outputs[0]; // a feed or a parameter
    return known.find((each) => each?.name === this.variable);
  }

  click(event) {
    if (this.camera.dragged) return;
    const within = (selector) => event.target.closest(selector);
    const id = within(".box")?.dataset.id ?? null, variable = variableOf(within(".row"));
    if (within(".switch")) this.send({ action: "toggle", variable });
    else if (within(".heading")) this.send({ action: "close", id: within(".heading").dataset.close });
    else if (id?.startsWith("g")) this.send({ action: "open", id });
    else this.select(id, variable);
  }

  // Every box and every variable on it, from the top.
  step(direction) {
    const stops = [...this.stage.querySelector(".pane:not([hidden])").querySelectorAll(".box")].flatMap((box) => [
      ...(box.matches(".leaf") ? [] : [[box.dataset.id, null]]),
      ...[...box.querySelectorAll(".row")].map((row) => [box.dataset.id, variableOf(row)]),
    ]);
    let at = stops.findIndex(([id, variable]) => id === this.selected && variable === this.variable);
    if (at < 0) at = stops.findIndex(([id]) => id === this.selected);
    const top = this.picture.rects[this.selected] ? stops.findIndex(([id]) => this.picture.parents[id] === this.selected) : 0;
    if (stops.length) this.select(...stops[at < 0 ? Math.max(0, top) : Math.max(0, Math.min(stops.length - 1, at + direction))]);
  }

  key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const id = this.selected, parent = this.picture.parents[id];
    const toggle = () => {
      const variable = this.variable ?? variableOf(this.stage.querySelector(".box.selected .row:not(.weight)"));
      if (variable !== null) this.send({ action: "toggle", variable });
    };
    const action = {
      ArrowDown: () => this.step(1),
      ArrowUp: () => this.step(-1),
      ArrowLeft: () => this.camera.pan(60, 0),
      ArrowRight: () => this.camera.pan(-60, 0),
      PageUp: () => this.camera.pan(0, 300),
      PageDown: () => this.camera.pan(0, -300),
      Enter: () => id?.startsWith("g") && this.send({ action: "open", id }),
      Backspace: () => this.picture.rects[parent] && this.send({ action: "close", id: parent }),
      Escape: () => this.select(null),
      t: toggle, T: toggle, " ": toggle,
      "/": () => { this.search.input.focus(); this.search.input.select(); },
      "+": () => this.camera.zoom(1.25), "=": () => this.camera.zoom(1.25), "-": () => this.camera.zoom(0.8),
      0: () => this.fit(),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  }

  say(text) {
    Object.assign(this.notice, { textContent: text, hidden: false });
    clearTimeout(this.noticeTimer);
    this.noticeTimer = setTimeout(() => { this.notice.hidden = true; }, 4000);
  }
}
