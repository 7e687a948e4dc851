// The user's source. Its text only ever enters the page as text nodes.
function turnTo(root, { file, line }) {
  const { files, places } = root.data, text = files[file], listing = root.querySelector(".listing");
  if (!text) return;
  root.querySelector(".file").textContent = places.find((place) => place.file === file).name;
  listing.replaceChildren(...text.lines.map((code, index) => {
    const number = text.first + index, marks = places.filter((place) => place.file === file && place.line === number);
    const className = ["line", marks[0]?.kind ?? "", number === Number(line) ? "current" : ""].join(" ");
    const sign = { blamed: "▲", related: "↳" }[marks[0]?.kind] ?? "";
    return make("div", { className, title: marks.map((mark) => mark.label).join(", ") }, make("span", {}, `${sign} ${number}`), code);
  }));
  listing.scrollTop = (listing.querySelector(".current")?.offsetTop ?? 0) - listing.clientHeight / 2;
}

export default function ({ parentElement, data: { json } }) {
  const data = JSON.parse(json), root = parentElement.querySelector(".source") ?? parentElement.appendChild(make("div", { className: "source" }));
  const linked = data.places.filter((place) => place.kind !== "call");
  const subject = JSON.stringify([linked, Object.keys(data.files), data.flights]);
  root.data = data;
  if (root.subject !== subject) {
    root.subject = subject;
    const links = linked.map((place) =>
      make("button", { className: place.kind, disabled: !data.files[place.file], onclick: () => turnTo(root, place) }, `${place.name}:${place.line} ${place.label}`));
    root.replaceChildren(make("div", { className: "links" }, make("b", { className: "file" }, "Source"), ...links), make("div", { className: "listing", tabIndex: 0 }, "The run holds no source for these lines."));
    const first = data.places.find((place) => data.files[place.file]);
    if (first) turnTo(root, first);
  }
  const follow = (event) => turnTo(root, event.detail);
  removeEventListener("stopgrad-line", root.follow);
  addEventListener("stopgrad-line", (root.follow = follow));
  return () => removeEventListener("stopgrad-line", follow);
}
