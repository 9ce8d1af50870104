"use strict";
const byId = (id) => document.getElementById(id);
const paused = () => byId("pause").hidden;

// patch makes a node like its fresh copy in place, so that the selection, the focus
// and scroll positions survive. Children are matched by id, or else by position.
function patch(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeName !== fresh.nodeName || !node.attributes) return node.replaceWith(fresh);
  for (const { name } of [...node.attributes]) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) node.setAttribute(name, value);
  const spare = [...node.childNodes], pairs = [...fresh.childNodes].map((child) => {
    const i = spare.findIndex((old) => (old.id || "") === (child.id || ""));
    return [i < 0 ? child : spare.splice(i, 1)[0], child];
  });
  for (const old of spare) old.remove();
  pairs.forEach(([old, child], i) => {
    if (node.childNodes[i] !== old) node.insertBefore(old, node.childNodes[i] ?? null);
    patch(old, child);
  });
}

// keepOpen carries over what is open and closed. An open stack stays even after its
// loans have ended, as somebody may be reading it.
function keepOpen(fresh) {
  for (const details of document.querySelectorAll("details")) {
    const twin = fresh.getElementById(details.id);
    if (twin) twin.open = details.open;
    else if (details.open && details.id.startsWith("site")) {
      fresh.getElementById(details.parentNode.id)?.appendChild(details.cloneNode(true)).classList.add("gone");
    }
  }
}

async function reload() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!fresh.getElementById("cistern")) throw new Error(response.ok ? "another page answered" : `HTTP ${response.status}`);
    if (paused()) return;
    keepOpen(fresh);
    patch(byId("cistern"), fresh.getElementById("cistern"));
    document.title = fresh.title;
    byId("stale").textContent = "";
  } catch (error) {
    byId("stale").textContent = `Reloading failed (${error.message}), so this is as of ${byId("asof").textContent}. Still trying.`;
  }
}

(function loop() {
  setTimeout(async () => {
    if (!paused()) await reload();
    loop();
  }, 5000);
})();

// Pausing keeps what is on the screen, where following the link would replace it.
document.addEventListener("click", (event) => {
  const link = event.target.closest("#pause, #resume");
  if (!link) return;
  event.preventDefault();
  history.replaceState(null, "", link.href + location.hash);
  byId("pause").hidden = link.id === "pause";
  byId("resume").hidden = link.id === "resume";
});
