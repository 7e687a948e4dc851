// Pan and zoom. Both panes look through the one camera, so an op and its grad op stay level.
const LEGIBLE = 0.72, JUST_LEGIBLE = 0.5, CLOSE_UP = 0.9, LARGEST_FIT = 1.35, PADDING = 10;

class Camera {
  constructor(stage, dock, apply) {
    Object.assign(this, { stage, dock, apply, x: 0, y: 0, scale: 1 }); // x and y: where the picture's origin is in a pane
    this.pointers = new Map();
    stage.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    stage.addEventListener("pointerdown", (event) => this.press(event));
    stage.addEventListener("pointermove", (event) => this.drag(event));
    for (const type of ["pointerup", "pointercancel", "pointerleave"]) {
      stage.addEventListener(type, (event) => {
        this.pointers.delete(event.pointerId);
        stage.classList.remove("dragging");
      });
    }
  }

  // The part of a pane that the inspector leaves free.
  get sight() {
    const pane = this.stage.querySelector(".pane:not([hidden])"), { left, right, top, bottom } = this.dock.insets;
    return { left, top, width: pane.clientWidth - left - right, height: pane.clientHeight - top - bottom };
  }

  get transform() {
    return `translate(${this.x} ${this.y}) scale(${this.scale})`;
  }

  // The point of the picture in the middle of the sight, and the scale.
  get centre() {
    const { left, top, width, height } = this.sight, { x, y, scale } = this;
    return [(left + width / 2 - x) / scale, (top + height / 2 - y) / scale, scale];
  }

  centredOn([x, y, scale]) {
    const { left, top, width, height } = this.sight;
    return { x: left + width / 2 - x * scale, y: top + height / 2 - y * scale, scale };
  }

  move(to, fly = false) {
    cancelAnimationFrame(this.flight);
    const from = { x: this.x, y: this.y, scale: this.scale }, start = performance.now();
    const duration = fly && !matchMedia("(prefers-reduced-motion: reduce)").matches ? 280 : 0;
    const step = () => {
      const done = duration ? Math.min(1, (performance.now() - start) / duration) : 1, eased = 1 - (1 - done) ** 3;
      for (const key in to) this[key] = from[key] + (to[key] - from[key]) * eased;
      this.flight = done < 1 ? requestAnimationFrame(step) : null;
      this.apply();
    };
    step();
  }

  scaleFor([, , width, height]) {
    const size = this.sight;
    return Math.max(0.01, Math.min((size.width - PADDING) / width, (size.height - PADDING) / height, LARGEST_FIT));
  }

  // All of `area` if that is legible. Otherwise as much as is, around `wanted`: its whole width if the scale for that
  // is at least `narrowest`, since a branch that is cut off is not missed as the rest of a column is.
  framing(area, wanted, smallest = LEGIBLE, narrowest = JUST_LEGIBLE) {
    const sight = this.sight, fits = this.scaleFor(area), across = (rect) => (sight.width - PADDING) / rect[2];
    const part = Math.min(CLOSE_UP, across(area) >= narrowest ? across(area) : across(wanted));
    const scale = fits >= smallest ? fits : Math.max(0.01, part);
    const centre = (axis, room) => {
      const half = (room - PADDING) / scale / 2, low = area[axis], high = low + area[axis + 2];
      if (high - low <= 2 * half + 1) return (low + high) / 2;
      return Math.min(Math.max(wanted[axis] + wanted[axis + 2] / 2, low + half), high - half);
    };
    return this.centredOn([centre(0, sight.width), centre(1, sight.height), scale]);
  }

  // The least move that brings a rectangle into sight.
  keepInSight([x, y, width, height]) {
    const within = (centre, low, length, room) => {
      const half = room / this.scale / 2 - 16;
      return length > 2 * half ? low + length / 2 : Math.min(Math.max(centre, low + length - half), low + half);
    };
    const sight = this.sight, [across, down, scale] = this.centre;
    this.move(this.centredOn([within(across, x, width, sight.width), within(down, y, height, sight.height), scale]), true);
  }

  zoom(factor, event) {
    const scale = Math.min(4, Math.max(0.02, this.scale * factor)), ratio = scale / this.scale;
    const pane = event?.target.closest(".pane")?.getBoundingClientRect(), { left, top, width, height } = this.sight;
    const [x, y] = pane ? [event.clientX - pane.x, event.clientY - pane.y] : [left + width / 2, top + height / 2];
    this.steered = true;
    this.move({ x: x + (this.x - x) * ratio, y: y + (this.y - y) * ratio, scale });
  }

  pan(dx, dy) {
    this.steered = true;
    this.move({ x: this.x + dx, y: this.y + dy });
  }

  wheel(event) {
    event.preventDefault();
    const unit = event.deltaMode ? 30 : 1;
    if (event.shiftKey) this.pan(0, -(event.deltaY || event.deltaX) * unit);
    else this.zoom(Math.exp(-event.deltaY * unit * (event.ctrlKey ? 0.008 : 0.0015)), event);
  }

  press(event) {
    if (event.button === 0) this.pointers.set(event.pointerId, event);
    this.dragged = false;
  }

  drag(event) {
    const last = this.pointers.get(event.pointerId);
    if (!last) return;
    const apart = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    if (!this.dragged && apart(event, last) < 4) return; // a click with an unsteady hand
    this.dragged = true;
    this.stage.setPointerCapture(event.pointerId);
    this.stage.classList.add("dragging");
    this.pointers.set(event.pointerId, event);
    const other = [...this.pointers.values()].find((each) => each !== event);
    if (other) this.zoom(apart(event, other) / (apart(last, other) || 1));
    else this.pan(event.clientX - last.clientX, event.clientY - last.clientY);
  }
}
