// The inspector lies over one edge of the stage and never resizes it, so opening it moves no card.
const ROOMY = 620; // a stage narrower than this has no room for an inspector beside the graph

class Dock {
  constructor(panel, stage) {
    Object.assign(this, { panel, stage });
  }

  // Side by side, either side would cover one of the panes.
  edges(mode) {
    return mode === "both" || this.stage.clientWidth < ROOMY ? ["bottom", "top"] : ["right", "left", "bottom", "top"];
  }

  reset(mode) {
    this.panel.dataset.edge = this.edges(mode)[0];
  }

  // The first edge at which it covers none of `nodes`, or else the one at which it covers least.
  avoid(nodes, mode) {
    const boxes = nodes.map((node) => node.getBoundingClientRect());
    const covered = this.edges(mode).map((edge) => {
      this.panel.dataset.edge = edge;
      const own = this.panel.getBoundingClientRect();
      const shared = (box, low, high) => Math.max(0, Math.min(box[high], own[high]) - Math.max(box[low], own[low]));
      return boxes.reduce((sum, box) => sum + shared(box, "left", "right") * shared(box, "top", "bottom"), 0);
    });
    this.panel.dataset.edge = this.edges(mode)[covered.indexOf(Math.min(...covered))];
  }

  // How much of a pane it covers, from each edge.
  get insets() {
    const { panel } = this, edge = panel.dataset.edge, insets = { left: 0, right: 0, top: 0, bottom: 0 };
    return panel.hidden ? insets : { ...insets, [edge]: edge === "left" || edge === "right" ? panel.offsetWidth : panel.offsetHeight };
  }
}
