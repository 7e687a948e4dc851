// A text area with line numbers, which reports its text after a pause in the typing.
// Until the server has confirmed a text, it is sent again and kept in this tab's storage, so that it outlives a
// dropped connection or a reload. Once confirmed, the server's text counts: Undo, for one, changes it.
const PAUSE_MS = 350;
const RETRY_MS = 2000;
const INDENT = "    ";

export default function ({ parentElement, data: { json }, setTriggerValue }) {
  const data = JSON.parse(json);
  const editor = parentElement.querySelector(".editor") ?? build(parentElement, data.program);
  const area = editor.querySelector("textarea");
  Object.assign(editor, { marks: data, report: (typed) => setTriggerValue("typed", typed) });
  if (editor.unconfirmed && editor.unconfirmed.ticket === data.ticket) editor.hold(null);
  const text = editor.unconfirmed?.text ?? data.text;
  if (area.value !== text) area.value = text;
  number(editor);
}

function build(parent, program) {
  const editor = parent.appendChild(Object.assign(document.createElement("div"), { className: "editor" }));
  editor.appendChild(Object.assign(document.createElement("div"), { className: "gutter" }));
  const area = editor.appendChild(document.createElement("textarea"));
  Object.assign(area, { spellcheck: false, wrap: "off", ariaLabel: "Program text" });
  area.setAttribute("autocapitalize", "off");
  const key = `stopgrad.typed.${program}`;
  let timer = null;
  const send = () => {
    clearTimeout(timer);
    if (!editor.unconfirmed || !editor.isConnected) return;
    editor.report(editor.unconfirmed);
    timer = setTimeout(send, RETRY_MS);
  };
  editor.hold = (typed) => {
    editor.unconfirmed = typed;
    clearTimeout(timer);
    if (typed) timer = setTimeout(send, PAUSE_MS);
    tolerant(() => (typed ? sessionStorage.setItem(key, JSON.stringify(typed)) : sessionStorage.removeItem(key)));
  };
  editor.hold(tolerant(() => JSON.parse(sessionStorage.getItem(key))));
  area.addEventListener("input", () => {
    const caret = [...area.value.slice(0, area.selectionEnd)].length; // in characters, as Python counts them
    editor.hold({ text: area.value, base: editor.marks.text, caret, ticket: Math.random().toString(36).slice(2) });
    number(editor);
  });
  area.addEventListener("blur", send);
  area.addEventListener("keydown", (event) => {
    if (event.key === "Escape") area.blur();
    if (event.key !== "Tab" || event.ctrlKey || event.altKey || event.metaKey) return;
    event.preventDefault();
    indent(area, event.shiftKey);
  });
  return editor;
}

// The storage may be full or switched off.
function tolerant(action) {
  try {
    return action();
  } catch {
    return null;
  }
}

// Through execCommand, which alone leaves the browser's own Ctrl+Z working.
function indent(area, outwards) {
  const { value, selectionStart: start, selectionEnd: end } = area;
  if (start === end && !outwards) return document.execCommand("insertText", false, INDENT);
  const first = value.slice(0, start).lastIndexOf("\n") + 1;
  const last = end > start && value[end - 1] === "\n" ? end - 1 : end + value.slice(end).search(/\n|$/);
  const lines = value.slice(first, last);
  const moved = outwards ? lines.replace(/^( {1,4}|\t)/gm, "") : lines.replace(/^/gm, INDENT);
  if (moved === lines) return;
  area.setSelectionRange(first, last);
  document.execCommand("insertText", false, moved);
  if (start !== end) area.setSelectionRange(first, first + moved.length);
}

function number(editor) {
  const area = editor.querySelector("textarea");
  const count = area.value.split("\n").length;
  const lines = document.createDocumentFragment();
  for (let line = 1; line <= count; line++) {
    const className = line === editor.marks.mistake ? "mistake" : editor.marks.blamed.includes(line) ? "blamed" : "";
    lines.append(Object.assign(document.createElement("div"), { textContent: line, className }));
  }
  editor.querySelector(".gutter").replaceChildren(lines);
  area.rows = Math.max(count + 1, 10);
}
