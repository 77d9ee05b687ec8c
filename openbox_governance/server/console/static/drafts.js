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

function describeEdit(form) {
  const short = (text) => (text.length > 40 ? `${text.slice(0, 40)}…` : text || '""');
  return typedFields(form)
    .filter((field) => field.closest(".editor") && isTypedIn(field))
    .map((field) => {
      const name = field.closest("label").querySelector(".name")?.textContent;
      return name ? `${name} ${short(valueAsSent(field))} → ${short(field.value)}` : "the JSON is changed";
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
