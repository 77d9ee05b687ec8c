// The sign-in form.

function setUpSignIn(form) {
  // A link may name a request after the "#", which the server never sees.
  if (form.elements.then.value === "/" && location.hash) {
    form.elements.then.value += location.hash;
    const link = form.querySelector("a");
    if (link) link.search = new URLSearchParams({ then: form.elements.then.value });
  }
  // After a reload it does not ask again, so that no browser can be kept reloading.
  if (!form.hasAttribute("data-ask-again") || performance.getEntriesByType("navigation")[0]?.type === "reload") return;
  fetch(location.href, { headers: { accept: "text/html" } }).then((reply) => reply.status === 401 || location.reload(), () => {});
}

document.querySelectorAll("#sign-in").forEach(setUpSignIn);
