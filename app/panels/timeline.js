// A run's timeline. Python draws it; this adds the controls and reports what was clicked.
function stepAt(picture, event) {
  const { left, plot, steps } = picture.dataset;
  const { x } = new DOMPoint(event.clientX, event.clientY).matrixTransform(picture.getScreenCTM().inverse());
  const share = (x - left) / plot;
  return share < -0.01 || share > 1.01 ? null : Math.min(Math.max(Math.ceil(share * steps), 1), steps);
}

function build(parent, measures) {
  const root = parent.appendChild(make("div", { className: "timeline" }));
  const ask = (request) => root.report(request);
  root.measures = Object.entries(measures).map(([measure, name]) => make("button", { value: measure, onclick: () => ask({ measure }) }, name));
  root.step = make("input", { type: "number", min: 1, onchange: () => root.step.value && ask({ step: Math.round(root.step.value) }) });
  root.rank = make("select", { ariaLabel: "Rank", onchange: () => ask({ rank: Number(root.rank.value) }) });
  root.other = make("select", { ariaLabel: "Compare with", onchange: () => ask({ compare: root.other.value }) });
  root.status = make("span", { className: "status" });
  root.figure = make("div", { className: "figure" });
  root.words = make("div");
  root.unit = make("span");
  const controls = [make("label", {}, root.unit, " ", root.step), ...root.measures, root.rank, root.other, root.status];
  root.append(make("div", { className: "controls" }, ...controls), root.figure, root.words);

  const choose = (event) => {
    const finding = event.target.closest("[data-finding]"), call = event.target.closest("[data-line]");
    const picture = event.target.closest("svg"), step = picture && event.type === "click" && stepAt(picture, event);
    if (finding) ask({ finding: Number(finding.dataset.finding) });
    else if (call) dispatchEvent(new CustomEvent("stopgrad-line", { detail: { ...call.dataset } }));
    else if (step) ask({ step: Number(step) });
  };
  root.figure.addEventListener("click", choose);
  root.figure.addEventListener("keydown", (event) => event.key === "Enter" && choose(event));
  root.figure.addEventListener("pointermove", (event) => {
    const picture = event.target.closest("svg"), step = picture && stepAt(picture, event);
    root.figure.title = step ? `${root.unit.textContent.toLowerCase()} ${step.toLocaleString("en")}` : "";
    root.figure.style.cursor = step ? "pointer" : "";
  });
  return root;
}

// Only what has changed is touched: a run that is being followed must not close a list or take the focus.
function update(node, content, fill) {
  if (node.content !== JSON.stringify(content)) fill();
  node.content = JSON.stringify(content);
}

function offer(select, options, chosen) {
  select.hidden = options.length < 2;
  update(select, [options, chosen], () => {
    select.replaceChildren(...options.map(([value, text]) => make("option", { value, selected: value === chosen }, text)));
  });
}

export default function ({ parentElement, data: { json }, setTriggerValue }) {
  const data = JSON.parse(json);
  const root = parentElement.querySelector(".timeline") ?? build(parentElement, data.measures);
  root.report = (request) => setTriggerValue("request", request);
  update(root.step, [data.step, data.answered], () => (root.step.value = data.step));
  root.unit.textContent = data.unit[0].toUpperCase() + data.unit.slice(1);
  root.measures.forEach((button) => button.setAttribute("aria-pressed", button.value === data.measure));
  offer(root.rank, data.ranks, data.rank);
  offer(root.other, data.others, data.other);
  root.status.textContent = data.status;
  update(root.figure, data.figure, () => (root.figure.innerHTML = data.figure)); // our own markup, escaped in Python
  root.words.replaceChildren(...data.comparison.map((text) => make("p", { className: "comparison" }, text)), make("p", { className: "about" }, data.about));
}
