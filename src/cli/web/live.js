// Keeps a dashboard's page current: it asks for the page again, and changes what differs.

const pause = document.getElementById("pause");
const offline = document.getElementById("offline");
const isPaused = () => pause.getAttribute("aria-pressed") === "true";

// Nodes that stay keep their focus, their scrolling and what has been typed or selected in them.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.nodeType !== Node.ELEMENT_NODE) {
    old.replaceWith(fresh);
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const [olds, children] = [[...old.childNodes], [...fresh.childNodes]];
  for (const [index, child] of children.entries()) {
    if (index < olds.length) morph(olds[index], child);
    else old.append(child);
  }
  for (const extra of olds.slice(children.length)) extra.remove();
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(12000) });
  if (response.status === 401) {
    offline.textContent = "The dashboard has been started again. Open the URL that it printed.";
    return;
  }
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (isPaused()) return;
  morph(document.querySelector("main"), page.querySelector("main"));
  document.title = page.title;
  offline.textContent = "";
}

async function keepCurrent() {
  for (;;) {
    await new Promise((resume) => setTimeout(resume, 1000 - (Date.now() % 1000)));
    if (document.hidden || isPaused()) continue;
    try {
      await refresh();
    } catch {
      offline.textContent = "The dashboard's server does not answer. This is what it last showed.";
    }
  }
}

pause.hidden = false;
pause.addEventListener("click", () => pause.setAttribute("aria-pressed", String(!isPaused())));
document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
// A page that answers an order has the order's address, which is not to be asked for again.
if (!/\/(cancel|retry)$/.test(location.pathname)) keepCurrent();
