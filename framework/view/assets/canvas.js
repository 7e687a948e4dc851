// The canvas keeps the mode, the camera and the selection. For anything else it sends its host a request
// ({action: "toggle" | "open" | "close" | "visit" | "overview" | "index" | "export", ...}) and is shown a new picture.
const NARROWEST_PANE = 300;

class Canvas {
  // `fold` is given by a host that has a panel beside the canvas, and puts that panel away or brings it back.
  constructor(send, { exports, fold, mode = "forward" }) {
    Object.assign(this, { send, fold, selected: null, variable: null, drawn: {}, folded: false, heldKeys: [] });
    this.panes = { forward: pane("forward", "Forward ↓"), grad: pane("grad", "Backward ↑") };
    this.stage = element("div", {
      class: "stage", tabindex: 0, role: "application", "aria-label": `Graph. ${KEYS}`,
      onclick: (event) => this.click(event), onkeydown: (event) => this.key(event),
    }, Object.values(this.panes));
    this.inspector = element("section", { class: "inspector", tabindex: -1, "aria-label": "Inspector", "aria-live": "polite", hidden: "" });
    this.dock = new Dock(this.inspector, this.stage);
    this.camera = new Camera(this.stage, this.dock, () => this.look());
    this.search = new Search(() => send({ action: "index" }), ({ id, variable, grad }) => {
      this.focus();
      if (grad && this.mode === "forward") this.setMode("grad");
      send(id.startsWith("g") ? { action: "open", id } : { action: "visit", id, variable });
    }, () => this.focus());
    this.notice = element("div", { class: "notice", role: "status", hidden: "" });
    this.legend = element("div", { class: "legend", title: KEYS });
    this.root = element("div", { class: "canvas stopgrad", onkeydown: (event) => event.key === "Escape" && this.deselect() },
      toolbar(this, exports), element("div", { class: "middle" }, this.stage, this.inspector, this.notice), this.legend);
    this.setMode(mode);
    new ResizeObserver(() => this.resized()).observe(this.root);
  }

  // `goal` says where to look: {id, variable, select, opened, mode, camera}. Without one the view stays where it is.
  show(picture, goal) {
    const before = this.picture?.rects[goal?.id], { camera } = this;
    this.picture = picture;
    for (const [side, node] of Object.entries(this.panes)) {
      if (this.drawn[side] !== picture.svg[side]) node.querySelector(".world").innerHTML = this.drawn[side] = picture.svg[side];
    }
    this.root.querySelector("[data-overview]").hidden = !picture.grouped;
    if (goal?.select) Object.assign(this, { selected: goal.id, variable: goal.variable ?? null });
    else if (this.selected && !picture.rects[this.selected]) Object.assign(this, { selected: null, variable: null });
    if (goal?.mode && this.mode === "forward") this.setMode(goal.mode);
    // A training program's own grad ops are drawn on the grad side alone.
    if (picture.rects[goal?.id] && this.mode === "forward" && !this.drawnAs(goal.id).length) this.setMode("grad");
    this.showLegend();
    this.showSelection();
    if (!goal) return;
    const after = picture.rects[goal.id];
    // A new layout moves everything: start the flight with the box where it was on the screen.
    if (before && after) camera.move({ x: camera.x + (before[0] - after[0]) * camera.scale, y: camera.y + (before[1] - after[1]) * camera.scale });
    if (goal.opened) this.makeRoom(goal.id);
    this.aim(goal, Boolean(this.goal));
  }

  get extent() {
    return this.picture.extent[this.mode === "forward" ? "forward" : "grad"];
  }

  // The boxes or frames of that id in the panes that are shown.
  drawnAs(id) {
    return [...this.stage.querySelectorAll(`.pane:not([hidden]) :is([data-id="${id}"], [data-frame="${id}"])`)];
  }

  isOpen(id) {
    return Boolean(id) && Object.values(this.picture.parents).includes(id);
  }

  // The open group that `id` is or is in, with a margin; at the top level, everything.
  surroundings(id) {
    const rect = this.picture.rects[this.isOpen(id) ? id : this.picture.parents[id]];
    return rect ? [rect[0] - 16, rect[1] - 40, rect[2] + 32, rect[3] + 80] : this.extent;
  }

  aim(goal, fly) {
    const { camera, extent } = this, rect = this.picture.rects[goal.id], around = this.surroundings(goal.id);
    this.goal = goal;
    camera.steered = false;
    this.dock.reset(this.mode);
    if (camera.sight.width <= 0) return; // in a hidden tab: `resized` comes back here
    let to;
    if (goal.camera) to = camera.centredOn(goal.camera);
    else if (!rect) {
      const first = Object.values(this.picture.rects).reduce((a, b) => (b[1] < a[1] ? b : a), [0, Infinity, 1, 0]);
      to = camera.framing(extent, first, 0.55);
    } else if (camera.scaleFor(extent) >= LEGIBLE) to = camera.framing(extent, rect);
    else if (this.isOpen(goal.id)) to = camera.framing(around, [rect[0], rect[1], rect[2], 0], JUST_LEGIBLE, 0);
    else to = camera.framing([around[0], extent[1], around[2], extent[3]], rect);
    camera.move(to, fly);
    this.size = this.measure();
  }

  fit() {
    this.camera.steered = true;
    this.camera.move(this.camera.framing(this.extent, this.extent, 0), true);
  }

  measure() {
    return { width: this.stage.querySelector(".pane:not([hidden])").clientWidth, height: this.root.clientHeight };
  }

  resized() {
    const last = this.size, size = this.size = this.measure(), { camera } = this;
    if (!this.goal || (last?.width === size.width && last.height === size.height)) return;
    if (!camera.steered) return this.aim(this.goal, false);
    this.dock.reset(this.mode);
    camera.move({ x: camera.x + (size.width - last.width) / 2 });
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
    if (!this.picture) return;
    this.showLegend();
    this.resized();
  }

  // A press on one of the three views. Whatever is selected stays in sight.
  chooseMode(mode) {
    this.setMode(mode);
    this.keepPanel = false;
    if (mode === "both") this.makeRoom(this.selected ?? this.goal?.id);
    else this.setFolded(false);
    if (this.selected) this.aim({ id: this.selected }, false);
  }

  // Side by side, the host's panel goes if a pane is too narrow for what `id` is in, unless the visitor wants it.
  makeRoom(id) {
    const around = this.surroundings(id), needed = Math.max(NARROWEST_PANE, around[2] * (around === this.extent ? LEGIBLE : CLOSE_UP));
    if (this.mode === "both" && !this.keepPanel && !this.stepping && this.measure().width < needed) this.setFolded(true);
  }

  setFolded(folded) {
    if (!this.fold || folded === this.folded) return;
    this.folded = folded;
    this.root.querySelector("[data-fold]").textContent = folded ? "Show panel" : "Hide panel";
    this.fold(folded);
    this.resized();
  }

  showLegend() {
    const used = Object.keys(this.panes).flatMap((side) => (this.panes[side].hidden ? [] : this.picture.marks[side]));
    this.legend.replaceChildren(...legend(used));
  }

  focus() {
    this.stage.focus({ preventScroll: true });
  }

  select(id, variable = null) {
    Object.assign(this, { selected: id, variable });
    this.showSelection();
    if (id) this.goal = { id };
  }

  deselect() {
    this.select(null);
    this.focus();
  }

  showSelection() {
    const { selected: id, picture, stage } = this, twins = picture.twins[id] ?? [];
    for (const box of stage.querySelectorAll(".box")) {
      box.classList.toggle("selected", box.dataset.id === id);
      box.classList.toggle("twin", twins.includes(box.dataset.id));
    }
    for (const frame of stage.querySelectorAll(".frame")) frame.classList.toggle("selected", frame.dataset.frame === id);
    for (const edge of stage.querySelectorAll(".edge")) edge.classList.toggle("near", edge.dataset.tail === id || edge.dataset.head === id);
    for (const row of stage.querySelectorAll(".row")) row.classList.toggle("selected", variableOf(row) === this.variable);

    const details = stage.querySelector(".box.selected") && picture.details[id], variable = this.selectedVariable(details);
    const focused = [...this.inspector.querySelectorAll("button")].findIndex((button) => button.matches(":focus"));
    const hadFocus = this.inspector.matches(":focus-within");
    this.inspector.hidden = !details && !variable;
    if (this.inspector.hidden) return hadFocus && this.focus();
    this.inspector.replaceChildren(element("div", {}, inspect(details, variable, {
      toggle: (name) => this.send({ action: "toggle", variable: name }),
      visit: (name) => this.send({ action: "visit", variable: name }),
      close: () => this.deselect(),
      open: id?.startsWith("g") && (() => this.send({ action: "open", id })),
    })));
    if (hadFocus) (this.inspector.querySelectorAll("button")[focused] ?? this.inspector).focus({ preventScroll: true });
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
    else {
      this.camera.move({}); // a flight would carry the card away
      this.select(id, variable);
      this.dock.avoid(this.drawnAs(id), this.mode);
    }
  }

  // Every box and every variable on it, from the top.
  step(direction) {
    const stops = [...this.stage.querySelector(".pane:not([hidden])").querySelectorAll(".box")].flatMap((box) => [
      ...(box.matches(".leaf") ? [] : [[box.dataset.id, null]]),
      ...[...box.querySelectorAll(".row")].map((row) => [box.dataset.id, variableOf(row)]),
    ]);
    let at = stops.findIndex(([id, variable]) => id === this.selected && variable === this.variable);
    if (at < 0) at = stops.findIndex(([id]) => id === this.selected);
    const inside = (id) => Boolean(id) && (id === this.selected || inside(this.picture.parents[id]));
    if (!stops.length) return;
    const next = at < 0 ? stops.findIndex(([id]) => inside(id)) : Math.min(stops.length - 1, at + direction);
    if (this.inspector.hidden) this.dock.reset(this.mode);
    this.select(...stops[Math.max(0, next)]);
    this.camera.keepInSight(this.picture.rects[this.selected]);
  }

  // The selected group if it is open, or else the one around the selection. It is then selected, so Enter opens it again.
  closeGroup() {
    const id = this.isOpen(this.selected) ? this.selected : this.picture.parents[this.selected];
    if (!this.picture.rects[id]) return;
    this.select(id);
    this.send({ action: "close", id });
  }

  // What a key does depends on the picture, so keys wait while another is on its way.
  setBusy(busy) {
    this.busy = busy;
    this.root.setAttribute("aria-busy", busy);
    while (!this.busy && this.heldKeys.length) this.key(this.heldKeys.shift());
  }

  key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const id = this.selected;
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
      Backspace: () => this.closeGroup(),
      Escape: () => this.select(null),
      t: toggle, T: toggle, " ": toggle,
      "/": () => { this.search.input.focus(); this.search.input.select(); },
      "+": () => this.camera.zoom(1.25), "=": () => this.camera.zoom(1.25), "-": () => this.camera.zoom(0.8),
      0: () => this.fit(),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    if (!this.busy || !["ArrowDown", "ArrowUp", "Enter", "Backspace", "Escape", "t", "T", " "].includes(event.key)) action();
    else if (!event.repeat) this.heldKeys.push(event);
  }

  exportAs(format) {
    this.send({ action: "export", format, mode: this.mode, id: this.selected, variable: this.variable, camera: this.camera.centre });
  }

  say(text) {
    Object.assign(this.notice, { textContent: text, hidden: false });
    clearTimeout(this.noticeTimer);
    this.noticeTimer = setTimeout(() => { this.notice.hidden = true; }, 4000);
  }
}
