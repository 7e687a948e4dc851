// The host of the canvas in the app. Streamlit calls this again with each new `data`, and may mount it anew,
// so the canvases live here, by key.
const hosts = new Map();

function isDark(node) {
  const probe = element("span", { style: "color: var(--st-background-color, white)" });
  node.append(probe);
  const [red, green, blue] = getComputedStyle(probe).color.match(/[\d.]+/g).map(Number);
  probe.remove();
  return red + green + blue < 384;
}

// It takes the rest of the window, which Python cannot know, and which changes with what stands above it.
function fillWindow(root) {
  const top = root.getBoundingClientRect().top + (document.querySelector('[data-testid="stMain"]')?.scrollTop ?? 0);
  if (root.isConnected) root.style.height = `max(340px, 100vh - ${Math.round(top) + 18}px)`;
}

function download({ name, type, text }) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

// One request is under way at a time: Streamlit would merge two, and a toggle would be lost.
function newHost() {
  const host = { queue: [] };
  host.flush = () => {
    clearTimeout(host.retry);
    if (host.queue.length) {
      host.trigger("request", host.queue[0]);
      host.retry = setTimeout(() => host.canvas.root.isConnected && host.flush(), 5000);
    }
    host.canvas.setBusy(host.queue.length > 0);
  };
  // The page's style sheet cannot see into the component, so the mark goes on the element that holds it.
  host.fold = (folded) => host.canvas.root.getRootNode().host?.toggleAttribute("data-panel-folded", folded);
  host.canvas = new Canvas((request) => {
    if (host.queue.push({ ...request, ticket: Math.random().toString(36).slice(2) }) === 1) host.flush();
  }, { exports: true, fold: host.fold });
  return host;
}

export default function ({ data: { json }, parentElement, setTriggerValue }) {
  const data = JSON.parse(json);
  if (!hosts.has(data.view)) hosts.set(data.view, newHost());
  if (hosts.size > 8) hosts.delete([...hosts.keys()].find((view) => view !== data.view));
  const host = hosts.get(data.view), { canvas } = host;
  host.trigger = setTriggerValue;
  if (canvas.root.parentNode !== parentElement) {
    parentElement.querySelector(".canvas")?.remove();
    parentElement.append(canvas.root);
  }
  host.fold(canvas.folded);
  canvas.stepping = data.stepping;
  fillWindow(canvas.root);
  host.watcher ??= new ResizeObserver(() => requestAnimationFrame(() => fillWindow(canvas.root)));
  host.watcher.observe(parentElement.host?.closest('[data-testid="stVerticalBlock"]') ?? document.body);
  canvas.root.classList.toggle("dark", isDark(parentElement));
  if (host.outline !== data.outline) Object.assign(canvas, { selected: null, variable: null });
  if (host.report !== data.report) canvas.search.forgetIndex();
  canvas.show(data.picture, host.goal === data.goal.number ? null : data.goal);
  Object.assign(host, { goal: data.goal.number, outline: data.outline, report: data.report });
  if (host.queue.length && host.queue[0].ticket === data.reply.ticket) {
    host.queue.shift();
    host.flush();
    if (data.reply.index) canvas.search.setIndex(data.reply.index);
    if (data.reply.file) download(data.reply.file);
    // A reply is sent again with every run until the next request, and these two can be megabytes.
    if ((data.reply.index || data.reply.file) && !host.queue.length) canvas.send({ action: "received" });
  }
}
