// What only the browser can do: remember who the visitor is, keep their programs, and report Back and Forward.
const STORE = "stopgrad.programs";
const YEAR = 365 * 24 * 3600;
const page = (window.stopgradPage ??= start());

function programOf(query) {
  const fields = new URLSearchParams(query);
  return fields.get("open") ?? fields.get("lesson") ?? "";
}

function start() {
  const page = { arrived: false, moving: null, handedIn: null, warned: false };
  // Streamlit adds an entry to the history for every toggle and edit. Back should go to the program before.
  const push = history.pushState.bind(history);
  history.pushState = (state, title, url) => {
    const stays = page.moving || programOf(new URL(url, location).search) === programOf(location.search);
    stays ? history.replaceState(state, title, url) : push(state, title, url);
  };
  // Streamlit answers Back with a message of its own, in which ours can get lost. So it is sent until it is confirmed.
  const reportMove = (ticket) => {
    if (page.moving !== ticket) return;
    page.report?.("moved", { query: page.movedTo, ticket, at: Date.now() });
    setTimeout(reportMove, 2000, ticket);
  };
  addEventListener("popstate", () => {
    page.movedTo = location.search;
    reportMove((page.moving = Math.random().toString(36).slice(2)));
  });
  // Streamlit reconnects without a word to the server, whose new session would then swallow the first click.
  const app = document.querySelector("[data-test-connection-state]");
  const woke = () => app.dataset.testConnectionState === "CONNECTED" && page.report?.("woke", Date.now());
  if (app) new MutationObserver(woke).observe(app, { attributeFilter: ["data-test-connection-state"] });
  // Another tab may have changed the program meanwhile.
  const outOfDate = () => stored()?.desk === page.desk && stored().revision > page.revision && page.report("woke", Date.now());
  addEventListener("storage", () => document.hidden || outOfDate());
  document.addEventListener("visibilitychange", outOfDate);
  return page;
}

function stored() {
  try {
    return JSON.parse(localStorage.getItem(STORE));
  } catch {
    return null;
  }
}

// What an earlier desk left here is handed to the server first, and never written over before it has arrived.
function keep(data, trigger) {
  const kept = stored();
  if (data.asks || (kept?.programs?.length && !data.known.includes(kept.desk))) {
    const errand = `${data.session} ${data.keep.desk} ${kept?.desk}`;
    if (page.handedIn !== errand) trigger("kept", kept ?? {});
    page.handedIn = errand;
    page.retry = setTimeout(() => ((page.handedIn = null), keep(data, trigger)), 3000);
  } else if (kept?.desk !== data.keep.desk || kept.revision < data.keep.revision || (kept.revision === data.keep.revision && kept.last !== data.keep.last)) {
    try {
      localStorage.setItem(STORE, JSON.stringify(data.keep));
    } catch {
      if (!page.warned && data.keep.programs.length) trigger("full", (page.warned = true));
    }
  }
}

export default function ({ data: { json }, setStateValue, setTriggerValue }) {
  const data = JSON.parse(json);
  document.cookie = `${data.cookie}; Path=/; Max-Age=${YEAR}; SameSite=Strict${location.protocol === "https:" ? "; Secure" : ""}`;
  Object.assign(page, { report: setStateValue, desk: data.keep.desk, revision: data.keep.revision });
  if (page.moving === data.moved || page.session !== data.session) page.moving = null;
  // The address that the visitor arrived by may say less than the page shows. Streamlit would add an entry for this.
  if (!page.arrived && data.address !== null && !page.moving) history.replaceState({}, "", location.pathname + (data.address && `?${data.address}`));
  page.arrived ||= !data.asks;
  page.session = data.session;
  clearTimeout(page.retry);
  keep(data, setTriggerValue);
}
