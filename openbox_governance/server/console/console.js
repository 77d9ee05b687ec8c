// Keeps each [data-live] part of the page current. In a list of keyed items, those that stay are left alone, so
// that nothing being typed is lost.
const SETTLE_MS = 700;

function holdButtons(part) {
  // Cards have just moved, so a click that is on its way could land on another request.
  part.classList.add("settling");
  setTimeout(() => part.classList.remove("settling"), SETTLE_MS);
}

function update(part, fresh) {
  if (!part.hasAttribute("data-keyed")) {
    if (part.contains(document.activeElement) || part.querySelector("details[open]")) return;
    if (part.innerHTML !== fresh.innerHTML) part.replaceChildren(...fresh.childNodes);
    part.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
    return;
  }
  const wanted = new Set([...fresh.children].map((item) => item.id));
  const gone = [...part.children].filter((item) => !wanted.has(item.id));
  gone.forEach((item) => item.remove());
  if (gone.length) holdButtons(part);
  part.append(...[...fresh.children].filter((item) => !document.getElementById(item.id)));
}

async function refresh() {
  const stale = document.getElementById("stale");
  try {
    const shown = [...document.querySelectorAll("[data-keyed] > *")].map((item) => item.id).join(" ");
    const reply = await fetch(location.href, { headers: { "x-shown": shown }, signal: AbortSignal.timeout(15000) });
    if (reply.status === 401) return location.reload();
    if (!reply.ok) throw new Error(reply.statusText);
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
    document.title = fresh.title;
    for (const part of document.querySelectorAll("[data-live]")) {
      const next = fresh.getElementById(part.id);
      if (next) update(part, next);
    }
    stale.hidden = true;
  } catch {
    stale.hidden = false;
  }
  refreshSoon();
}

function refreshSoon() {
  if (document.querySelector("[data-live]")) setTimeout(refresh, document.hidden ? 5000 : 1000);
}

function setUpSignIn(form) {
  // A notice's link names its request after the "#", which the server never sees.
  if (form.elements.then.value === "/" && location.hash) {
    form.elements.then.value += location.hash;
    const link = form.querySelector("a");
    if (link) link.search = new URLSearchParams({ then: form.elements.then.value });
  }
  // After a reload it does not ask again, so that no browser can be kept reloading.
  if (!form.hasAttribute("data-ask-again") || performance.getEntriesByType("navigation")[0]?.type === "reload") return;
  fetch(location.href, { headers: { accept: "text/html" } }).then((reply) => reply.ok && location.reload(), () => {});
}

// The text is only checked here, never rewritten: JavaScript would round a large integer.
document.addEventListener("input", ({ target }) => {
  if (target.name !== "args") return;
  const edited = target.value !== target.defaultValue;
  target.form.querySelector("button.yes").textContent = edited ? "Approve the edit" : "Approve";
  target.setCustomValidity("");
  try {
    if (edited) JSON.parse(target.value);
  } catch (fault) {
    target.setCustomValidity(fault.message);
  }
});
document.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);

// After a decision the next card takes its place, where the second half of a double click would land.
document.querySelectorAll("[data-keyed]").forEach(holdButtons);
document.querySelectorAll("#sign-in").forEach(setUpSignIn);
refreshSoon();
