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
    const inUse = part.contains(document.activeElement) || part.querySelector("details[open]");
    if (!inUse && part.innerHTML !== fresh.innerHTML) part.replaceChildren(...fresh.childNodes);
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
    const reply = await fetch(location.href);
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
  setTimeout(refresh, document.hidden ? 5000 : 1000);
}

if (document.querySelector("[data-live]")) setTimeout(refresh, 1000);
