// Text from a program only ever enters the page as a text node.
function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

// `shapes` is our own markup, from svg.py.
function mark(shapes) {
  const holder = element("span");
  holder.innerHTML = `<svg class="mark" viewBox="-14 -10 28 20" aria-hidden="true">${shapes}</svg>`;
  return holder.firstChild;
}

// A row holds its variable's name as UTF-16 in hex.
function variableOf(row) {
  return row && row.dataset.var.replace(/..../g, (unit) => String.fromCharCode(parseInt(unit, 16)));
}
