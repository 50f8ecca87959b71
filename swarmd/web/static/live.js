// Keeps the page in step with the hub: each change has it fetch itself again.

import { morph } from "./morph.js";

const LEAST_PAUSE_MS = 150;
const RECONNECT_MS = 2000;
const link = document.getElementById("link");
const times = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
let stream, refreshing, isStale;

function localise(page) {
  for (const time of page.querySelectorAll("time")) {
    time.textContent = times.format(new Date(time.dateTime));
  }
}

function warnIfRevised() {
  const warning = document.querySelector("[data-unless-shown]");
  const shown = document.querySelector("[data-shown]")?.dataset.shown;
  if (warning) warning.hidden = warning.dataset.unlessShown === shown;
}

async function fetchAndShow() {
  const headers = { "X-Swarmd-Refresh": "1", Accept: "text/html" };
  const response = await fetch(location.href, { headers });
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  localise(page);
  morph(document.getElementById("main"), page.getElementById("main"));
  warnIfRevised();
}

// Resolves once the page shows the hub as it was at the call, or later.
export function refresh() {
  isStale = true;
  refreshing ??= (async () => {
    while (isStale) {
      isStale = false;
      const started = performance.now();
      await fetchAndShow().then(() => show("live"), () => show("offline"));
      // A page that is slow to make is asked for less often.
      const pause = Math.max(LEAST_PAUSE_MS, 2 * (performance.now() - started));
      if (isStale) await new Promise((resolve) => setTimeout(resolve, pause));
    }
    refreshing = null;
  })();
  return refreshing;
}

function show(state) {
  if (link && link.textContent !== state) link.textContent = link.dataset.state = state;
}

// A browser allows few connections to one host, so a hidden tab gives up its own.
function connect() {
  stream?.close();
  if (document.hidden) return;
  stream = new EventSource("/api/events");
  stream.addEventListener("changed", refresh);
  stream.addEventListener("error", () => {
    stream.close();
    show("offline");
    setTimeout(connect, RECONNECT_MS);
  });
}

localise(document);
if (!document.body.hasAttribute("data-still")) {
  document.addEventListener("visibilitychange", connect);
  connect();
}
