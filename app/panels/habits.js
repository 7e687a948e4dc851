// What people's hands expect of a page, and Streamlit's widgets do not give.
export default function () {
  if (window.stopgradHabits) return;
  window.stopgradHabits = true;

  // By the second click of a double click, another finding's repair may have moved under the pointer.
  addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.closest?.('[class*="st-key-repair-"]')) event.stopPropagation();
  }, true);

  // The menu that opens files is no popover, so Escape and a click elsewhere close it here.
  const close = () => document.querySelector(".sg-menu-is-open") && document.querySelector(".st-key-close-opening button")?.click();
  addEventListener("keydown", (event) => event.key === "Escape" && close());
  addEventListener("pointerdown", (event) => event.target.closest?.(".st-key-opening, .st-key-open-menu") || close(), true);

  // Streamlit sends a field's text only on Ctrl+Enter or when it is left. A pause in the typing should do.
  let typingIn = null, pause = null;
  addEventListener("input", ({ target }) => {
    if (!target.closest?.(".st-key-notes")) return;
    typingIn = target;
    clearTimeout(pause);
    pause = setTimeout(() => {
      for (const type of ["keydown", "keypress"]) target.dispatchEvent(new KeyboardEvent(type, { key: "Enter", ctrlKey: true, bubbles: true }));
      typingIn = null;
    }, 350);
  });

  // An upload cannot be resumed, so leaving asks first.
  addEventListener("beforeunload", (event) => {
    const pending = document.querySelector('.st-key-opening [data-testid="stFileChip"]');
    if (typingIn?.isConnected || pending || document.querySelector(".st-key-pasted textarea")?.value) event.preventDefault();
  });
}
