// A text area with line numbers, which reports its text after a pause in the typing.
const PAUSE_MS = 350;

export default function ({ parentElement, data, setTriggerValue }) {
  const editor = parentElement.querySelector(".editor") ?? build(parentElement, data.text);
  // After the first time, the text is the browser's: the server's copy lags behind the typing.
  editor.marks = data;
  editor.report = (text) => setTriggerValue("text", text);
  number(editor);
}

function build(parent, text) {
  const editor = parent.appendChild(Object.assign(document.createElement("div"), { className: "editor" }));
  editor.appendChild(Object.assign(document.createElement("div"), { className: "gutter" }));
  const area = editor.appendChild(document.createElement("textarea"));
  Object.assign(area, { value: text, spellcheck: false, wrap: "off", ariaLabel: "Program text" });
  area.setAttribute("autocapitalize", "off");
  let timer = null;
  const send = () => {
    clearTimeout(timer);
    timer = null;
    editor.report(area.value);
  };
  area.addEventListener("input", () => {
    number(editor);
    clearTimeout(timer);
    timer = setTimeout(send, PAUSE_MS);
  });
  area.addEventListener("blur", () => timer !== null && send());
  return editor;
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
