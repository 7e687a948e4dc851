// Pan and zoom. Both panes look through the one camera, so an op and its grad op stay level.
const LEGIBLE = 0.72, CLOSE_UP = 0.9, LARGEST_FIT = 1.35, PADDING = 10;

class Camera {
  constructor(stage, apply) {
    Object.assign(this, { stage, apply, x: 0, y: 0, scale: 1 }); // x and y: the point in the middle of a pane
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

  get size() {
    const pane = this.stage.querySelector(".pane:not([hidden])");
    return { width: pane.clientWidth, height: pane.clientHeight };
  }

  get transform() {
    const { width, height } = this.size, { x, y, scale } = this;
    return `translate(${width / 2 - x * scale} ${height / 2 - y * scale}) scale(${scale})`;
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
    const size = this.size;
    return Math.max(0.01, Math.min((size.width - PADDING) / width, (size.height - PADDING) / height, LARGEST_FIT));
  }

  // All of `area` if that is legible. Otherwise as much as is, around `wanted`.
  framing(area, wanted, smallest = LEGIBLE) {
    const fits = this.scaleFor(area), scale = fits >= smallest ? fits : CLOSE_UP;
    const centre = (axis, room) => {
      const half = (room - PADDING) / scale / 2, low = area[axis], high = low + area[axis + 2];
      if (high - low <= 2 * half + 1) return (low + high) / 2;
      return Math.min(Math.max(wanted[axis] + wanted[axis + 2] / 2, low + half), high - half);
    };
    return { x: centre(0, this.size.width), y: centre(1, this.size.height), scale };
  }

  // The least move that brings a rectangle into sight.
  keepInSight([x, y, width, height]) {
    const within = (centre, low, length, room) => {
      const half = room / this.scale / 2 - 16;
      return length > 2 * half ? low + length / 2 : Math.min(Math.max(centre, low + length - half), low + half);
    };
    const size = this.size;
    this.move({ x: within(this.x, x, width, size.width), y: within(this.y, y, height, size.height) }, true);
  }

  zoom(factor, event) {
    const scale = Math.min(4, Math.max(0.02, this.scale * factor)), shift = 1 / this.scale - 1 / scale;
    const pane = event?.target.closest(".pane")?.getBoundingClientRect();
    const dx = pane ? event.clientX - pane.x - pane.width / 2 : 0, dy = pane ? event.clientY - pane.y - pane.height / 2 : 0;
    this.steered = true;
    this.move({ x: this.x + dx * shift, y: this.y + dy * shift, scale });
  }

  pan(dx, dy) {
    this.steered = true;
    this.move({ x: this.x - dx / this.scale, y: this.y - dy / this.scale });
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
