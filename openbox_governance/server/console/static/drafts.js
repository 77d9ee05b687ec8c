// What an approver has typed and not yet sent. It is kept in this tab, for this person, until they sign out.

const DRAFTS = "openbox-drafts";
const draftOwner = document.querySelector("[data-person]");

// A browser may forbid storage, or have no room. The page then works without it.
function readDrafts() {
  try {
    const drafts = JSON.parse(sessionStorage.getItem(DRAFTS));
    if (drafts?.person === draftOwner.dataset.person) return drafts;
    sessionStorage.removeItem(DRAFTS);
  } catch {}
  return { person: draftOwner.dataset.person };
}

function keepDraft(key, draft) {
  try {
    sessionStorage.setItem(DRAFTS, JSON.stringify({ ...readDrafts(), [key]: draft }));
  } catch {}
}

const typedFields = (form) => [...form.querySelectorAll("input:not([type=hidden]), select, textarea")];
const valueAsSent = (field) => field.dataset.was ?? field.defaultValue ?? field.querySelector("[selected]").value;
const isTypedIn = (field) => field.value !== valueAsSent(field);

// All that differs, with a little of the text on each side of it.
function describeChange(before, after) {
  const AROUND = 20;
  const most = Math.min(before.length, after.length);
  let [start, end] = [0, 0];
  while (start < most && before[start] === after[start]) start++;
  while (start + end < most && before.at(-end - 1) === after.at(-end - 1)) end++;
  [start, end] = [start, end].map((same) => (same > 2 * AROUND ? same - AROUND : 0));
  const part = (text) => `${start ? "…" : ""}${text.slice(start, text.length - end)}${end ? "…" : ""}` || '""';
  return `${part(before)} → ${part(after)}`;
}

// The lines from the first that differs to the last.
function describeJsonChange(before, after) {
  const [old, typed] = [before, after].map((text) => text.split("\n").map((line) => line.trim()));
  while (old.length && old[0] === typed[0]) old.shift(), typed.shift();
  while (old.length && old.at(-1) === typed.at(-1)) old.pop(), typed.pop();
  return `in the JSON, ${describeChange(old.join(" ") || "nothing", typed.join(" ") || "nothing")}`;
}

function describeEdit(form) {
  return typedFields(form)
    .filter((field) => field.closest(".editor") && isTypedIn(field))
    .map((field) => {
      const name = field.closest("label").querySelector(".name")?.textContent;
      const texts = [valueAsSent(field), field.value];
      return name ? `${name} ${describeChange(...texts)}` : describeJsonChange(...texts);
    })
    .join(", ");
}

function showEdit(form) {
  const edit = describeEdit(form);
  for (const field of typedFields(form)) field.classList.toggle("edited", isTypedIn(field));
  form.querySelector(".draft")?.replaceChildren(edit);
  form.querySelector(".yes").textContent = edit ? "Approve the edit" : "Approve";
}

function saveDraft(form) {
  const typed = typedFields(form).filter(isTypedIn).map(({ name, value }) => [name, value]);
  const draft = { revision: form.elements.revision.value, typed: Object.fromEntries(typed), edit: describeEdit(form) };
  keepDraft(form.dataset.request, typed.length ? draft : undefined);
}

// Returns the edit that could not be restored, if there was one.
function restoreDraft(form) {
  const draft = readDrafts()[form.dataset.request];
  const isCurrent = draft?.revision === form.elements.revision.value;
  for (const [name, value] of Object.entries(draft?.typed ?? {})) {
    const field = form.elements[name];
    if (!field || !(isCurrent || name === "reason")) continue;
    field.value = value;
    for (const fold of form.querySelectorAll("details")) fold.open ||= fold.contains(field);
  }
  showEdit(form);
  if (!draft || isCurrent) return "";
  saveDraft(form);
  return draft.edit;
}

if (draftOwner) {
  readDrafts();
  draftOwner.addEventListener("submit", () => {
    draftOwner.dataset.person = "";
    readDrafts();
  });
}
