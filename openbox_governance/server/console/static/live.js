// Keeps an open page current. It tells the server which parts it has, and gets only those that are new.
//
// A part (data-version) is replaced when its version changes, and keeps its focus, open folds and typed text.
// A list (data-list) gains new items at its end, and never loses or reorders one.
// The document gets "live:before" and "live:after" around each update.

const FOCUSABLE = "a, button, input, select, summary, textarea";

function replacePart(part, fresh) {
  const twin = (element, selector) =>
    fresh.querySelectorAll(selector)[[...part.querySelectorAll(selector)].indexOf(element)];
  for (const fold of part.querySelectorAll("details[open]")) twin(fold, "details")?.setAttribute("open", "");
  for (const field of part.querySelectorAll("input[id], select[id], textarea[id]")) {
    const next = fresh.querySelector(`#${CSS.escape(field.id)}`);
    if (next && field.value !== field.defaultValue) next.value = field.value;
  }
  // The focus must not pass to another control, or a key that is on its way would press the wrong one.
  const focused = part.contains(document.activeElement) && document.activeElement;
  const same = focused && twin(focused, FOCUSABLE);
  const isSame = same && ["id", "name", "href", "textContent"].every((key) => same[key] === focused[key]);
  // The element itself stays, so that a screen reader announces a change to a status.
  for (const name of part.getAttributeNames()) part.removeAttribute(name);
  for (const { name, value } of fresh.attributes) part.setAttribute(name, value);
  part.replaceChildren(...fresh.childNodes);
  if (isSame) same.focus({ preventScroll: true });
}

function update(fresh) {
  document.dispatchEvent(new CustomEvent("live:before", { detail: fresh }));
  document.title = fresh.title;
  document.querySelector("main").dataset.refresh = fresh.querySelector("main").dataset.refresh;
  for (const part of document.querySelectorAll("[data-version]")) {
    const next = fresh.getElementById(part.id);
    if (next && next.dataset.version !== part.dataset.version) replacePart(part, next);
  }
  for (const list of document.querySelectorAll("[data-list]")) {
    list.append(...[...(fresh.getElementById(list.id)?.children ?? [])].filter(({ id }) => !document.getElementById(id)));
  }
  document.dispatchEvent(new CustomEvent("live:after"));
}

async function fetchNews() {
  const shown = [...document.querySelectorAll("[data-version], [data-list] > *")];
  const headers = { "x-shown": shown.map(({ id, dataset }) => `${id}:${dataset.version ?? ""}`).join(" ") || "-" };
  // A page that answers a form has the form's address, so it names the one to read.
  const address = document.querySelector("[data-address]")?.dataset.address ?? location.href;
  const reply = await fetch(address, { headers, signal: AbortSignal.timeout(15000) });
  if (reply.status === 401) return "Your sign-in has ended, so this page is out of date. Load it again to sign in.";
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (reply.ok) return update(fresh);
  return `This page may be out of date. ${fresh.getElementById("problem")?.textContent ?? "The server is not answering."}`;
}

let refreshTimer;
let refreshing = Promise.resolve();

// Refreshes run one at a time, so that an older answer never replaces a newer one.
function refresh() {
  refreshing = refreshing.then(async () => {
    const problem = await fetchNews().catch(() => "The server is not answering, so this page may be out of date.");
    const stale = document.getElementById("stale");
    if (stale.textContent !== (problem ?? "")) stale.textContent = problem ?? "";
    stale.hidden = !problem;
    refreshSoon();
  });
  return refreshing;
}

function refreshSoon() {
  const seconds = Number(document.querySelector("main").dataset.refresh);
  clearTimeout(refreshTimer);
  if (seconds) refreshTimer = setTimeout(refresh, 1000 * (document.hidden ? Math.max(seconds, 5) : seconds));
}

refreshSoon();
