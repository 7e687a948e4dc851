// The host of the canvas in an exported page: it answers from the views that page.py drew ahead.
const { views, details, blamed, index, whole, mode, start } = JSON.parse(document.getElementById("views").textContent);
const canvas = new Canvas(answer, { exports: false, mode });
const go = (name, goal) => canvas.show({ ...views[name], details }, goal);

// A group's own view, or else any in which `holds` is true.
const viewOf = (id, holds) => (id in views ? id : Object.keys(views).reverse().find((name) => holds(views[name])));

function answer({ action, id, variable }) {
  const tooDeep = () => canvas.say("This is too deep for a saved report. Open the program with: stopgrad app FILE");
  const opens = (view) => Object.values(view.parents).includes(id);
  if (action === "toggle") canvas.say("This is a saved report. To change flags, open the program with: stopgrad app FILE");
  else if (action === "overview") go("g0", {});
  else if (action === "close") {
    const { parents } = canvas.picture;
    let closed; // an outer group is closed if no view shows this one so
    while (!(closed = viewOf(parents[id], (view) => view.rects[id] && !opens(view)))) id = parents[id];
    go(closed, { id });
  } else if (action === "open") {
    const opened = canvas.isOpen(id) ? canvas.picture : views[viewOf(id, opens)];
    if (opened) canvas.show({ ...opened, details }, { id, opened: true, select: true });
    else tooDeep();
  } else if (action === "visit") {
    id ??= index.variables.find(([name]) => name === variable)?.[1];
    const goal = { id, variable, select: true }, holder = viewOf(id, (view) => view.rects[id]);
    if (canvas.picture.rects[id]) canvas.show(canvas.picture, goal);
    else if (holder) go(holder, goal);
    else tooDeep();
  }
}

const dark = matchMedia("(prefers-color-scheme: dark)");
dark.onchange = () => [document.body, canvas.root].forEach((node) => node.classList.toggle("dark", dark.matches));
dark.onchange();
document.querySelector("main").append(canvas.root);
canvas.search.setIndex(index);
if (!whole) canvas.search.input.placeholder = "Search the groups saved in this report";
go("start", start);
const articles = [...document.querySelectorAll("[data-finding]")];
articles.find((article) => article.ariaCurrent === "true")?.scrollIntoView({ block: "nearest" });
articles.forEach((article, number) => {
  if (!blamed[number]) return;
  article.querySelector("button").onclick = () => {
    for (const each of articles) each.ariaCurrent = String(each === article);
    go(`finding${number}`, { id: blamed[number], select: true });
  };
});
