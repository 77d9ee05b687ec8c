// Keeps a run's steps in the server's order. A new one may belong in the middle, inside a call that is still going.

document.addEventListener("live:before", ({ detail: fresh }) => {
  const [steps, freshSteps] = [document, fresh].map((page) => page.querySelector("ol.steps"));
  if (!steps || !freshSteps) return;
  for (const step of [...steps.children]) if (!fresh.getElementById(step.id)) step.remove();
  let above = null;
  for (const freshStep of [...freshSteps.children]) {
    const step = document.getElementById(freshStep.id) ?? freshStep;
    // A step that is in its place is left alone, since moving it would lose the focus and the selection.
    if (step.parentNode !== steps || step.previousElementSibling !== above) above ? above.after(step) : steps.prepend(step);
    above = step;
  }
});
