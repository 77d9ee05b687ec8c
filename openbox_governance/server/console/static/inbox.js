// Decides a request without leaving the page, and brings the reader back to the same place after Back or a reload.

// A click that was meant for what was there before must not land on a card that has just appeared.
const ARRIVAL_MS = 700;
const knownCards = new WeakSet();

function guardArrival(card) {
  card.classList.add("arriving");
  setTimeout(() => card.classList.remove("arriving"), ARRIVAL_MS);
}

// A problem goes when the request ends, since it may say that it still waits. Only "this did not count" stays true.
function showProblem(card, words, staysTrue = false) {
  const problem = card.querySelector(".problem");
  problem.textContent = words;
  problem.hidden = !words;
  problem.toggleAttribute("data-until-ended", Boolean(words) && !staysTrue);
  for (const field of card.querySelectorAll("[aria-invalid]")) field.removeAttribute("aria-invalid");
}

// Above a long form, the problem can be off the screen of someone who is still looking at the button.
function revealProblem(card, button) {
  const [problem, pressed] = [card.querySelector(".problem"), button].map((each) => each.getBoundingClientRect());
  if (problem.top >= 0 || pressed.bottom < 0) return;
  scrollBy(0, problem.top - 16);
  allCards().forEach(guardArrival);
}

// Returns nothing if the decision was taken, and otherwise the problem, its field, and whether someone was first.
async function sendDecision(address, form) {
  const options = { method: "POST", body: new URLSearchParams(new FormData(form)), redirect: "manual" };
  try {
    const reply = await fetch(address, { ...options, headers: { accept: "text/html" }, signal: AbortSignal.timeout(45000) });
    if (reply.type === "opaqueredirect") return null;
    if (reply.status === 401) return ["Nothing was decided, since your sign-in has ended. Load the page again to sign in."];
    const problem = new DOMParser().parseFromString(await reply.text(), "text/html").getElementById("problem");
    if (reply.status < 500) return [problem.textContent, problem.dataset.field, reply.status === 409];
  } catch {}
  return ["The server did not confirm this, so it may or may not have counted. It is safe to press the button again."];
}

async function decideInPlace(event, card) {
  const form = event.target;
  event.preventDefault();
  if (form.hasAttribute("aria-busy") || !event.submitter) return;
  form.setAttribute("aria-busy", "true");
  showProblem(card, "");
  const failure = await sendDecision(event.submitter.getAttribute("formaction") ?? form.getAttribute("action"), form);
  const hadFocus = form.contains(document.activeElement);
  if (failure) {
    showProblem(card, failure[0], failure[2]);
    const field = failure[1] && form.elements[failure[1]];
    if (field) field.setAttribute("aria-invalid", "true");
    if (field && hadFocus) field.focus({ preventScroll: true });
    revealProblem(card, event.submitter);
  } else keepDraft(form.dataset.request, undefined);
  await refresh();
  form.removeAttribute("aria-busy");
}

function setUpCard(card) {
  knownCards.add(card);
  const form = card.querySelector("form");
  if (!form) return;
  const lost = restoreDraft(form);
  if (lost) showProblem(card, `The values were changed after you began an edit, so yours was not kept: ${lost}.`);
  form.addEventListener("submit", (event) => decideInPlace(event, card));
  form.addEventListener("input", () => {
    showProblem(card, "");
    showEdit(form);
    saveDraft(form);
  });
}

const allCards = () => [...document.querySelectorAll("article.request")];

// Cards that were decided are gone after a reload, so the place is that of the first card on screen that is left.
function keepPlace() {
  const tops = allCards().map((card) => [card.id, card.getBoundingClientRect()]).filter(([, box]) => box.bottom > 0);
  keepDraft(`place ${location.pathname}${location.search}`, scrollY ? tops.map(([id, box]) => [id, box.top]) : undefined);
}

function restorePlace() {
  const tops = readDrafts()[`place ${location.pathname}${location.search}`] ?? [];
  const [id, top] = tops.find(([id]) => document.getElementById(id)) ?? [];
  if (!id) return;
  scrollBy(0, document.getElementById(id).getBoundingClientRect().top - (top < innerHeight ? top : 0));
  allCards().forEach(guardArrival);
}

function setUpInbox() {
  // Notices used to link to a card in this way.
  const followOldLink = () => {
    const linked = location.pathname === "/" && location.hash.match(/^#title-([0-9a-f]+)$/);
    if (linked) location.replace(`/requests/${linked[1]}`);
  };
  followOldLink();
  addEventListener("hashchange", followOldLink);
  allCards().forEach(setUpCard);
  history.scrollRestoration = "manual";
  if (performance.getEntriesByType("navigation")[0]?.type !== "navigate") restorePlace();
  addEventListener("pagehide", () => draftOwner.dataset.person && keepPlace());
  // Back may show the page as it was left, without what has been typed on another page since.
  addEventListener("pageshow", ({ persisted }) => {
    if (!persisted) return;
    document.body.inert = true;
    location.reload();
  });

  let focusedCard;
  document.addEventListener("live:before", () => (focusedCard = document.activeElement.closest(".decision")?.closest("article")));
  document.addEventListener("live:after", () => {
    // The form that had the focus is covered now. The next Tab goes on from this card.
    if (focusedCard?.querySelector(".covers")) focusedCard.querySelector(".standing").focus({ preventScroll: true });
    for (const card of allCards()) {
      if (!knownCards.has(card)) setUpCard(card), guardArrival(card);
      if (!card.querySelector(".ended")) continue;
      keepDraft(card.id.replace("request-", ""), undefined);
      if (card.querySelector("[data-until-ended]")) showProblem(card, "");
    }
  });
}

// The scripts that follow this one write the times, which changes the size of a card.
if (document.querySelector(".inbox")) queueMicrotask(setUpInbox);
