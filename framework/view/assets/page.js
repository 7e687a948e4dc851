// The host of the canvas in an exported page: it answers from the views that page.py drew ahead.
const { views, details, blamed, index, whole, mode } = JSON.parse(document.getElementById("views").textContent);
const canvas = new Canvas(answer, { exports: false, mode });
const go = (name, goal) => canvas.show({ ...views[name], details }, goal);

function answer({ action, id, variable }) {
  if (action === "toggle") canvas.say("This is a saved report. To change flags, open the program with: stopgrad app FILE");
  else if (action === "overview") go("g0", {});
  else if (action === "close") go(canvas.picture.parents[id] in views ? canvas.picture.parents[id] : "g0", { id });
  else if (action === "open" && id in views) go(id, { id, opened: true, select: true });
  else if (action === "open") canvas.say("This group is too deep for a saved report. Open the program with: stopgrad app FILE");
  else if (action === "visit") {
    id ??= index.variables.find(([name]) => name === variable)?.[1];
    const goal = { id, variable, select: true }, holder = Object.keys(views).reverse().find((name) => views[name].rects[id]);
    if (canvas.picture.rects[id]) canvas.show(canvas.picture, goal);
    else if (holder) go(holder, goal);
  }
}

const dark = matchMedia("(prefers-color-scheme: dark)");
dark.onchange = () => [document.body, canvas.root].forEach((node) => node.classList.toggle("dark", dark.matches));
dark.onchange();
document.querySelector("main").append(canvas.root);
canvas.search.setIndex(index);
if (!whole) canvas.search.input.placeholder = "Search the groups saved in this report";
go("start", { id: blamed[0] in views.start.rects ? blamed[0] : null });
for (const article of document.querySelectorAll("[data-finding]")) {
  const number = article.dataset.finding;
  if (blamed[number]) article.querySelector("button").onclick = () => go(`finding${number}`, { id: blamed[number], select: true });
}
