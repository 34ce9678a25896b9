// The server renders all markup. A live page asks for itself again and patches what changed, so it
// has no state to lose when the server restarts.

const main = document.querySelector("main");
const offline = document.querySelector("#offline");
const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

// The browser parses the reply, so no script ever turns a string into markup.
function load(url) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("GET", url);
    request.responseType = "document";
    request.timeout = 90_000;
    request.onloadend = () => resolve(request);
    request.send();
  });
}

// Nodes that stay keep their focus, selection and scroll position.
function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.dataset?.kind !== fresh.dataset?.kind) {
    old.replaceWith(fresh);
  } else if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else {
    for (const name of old.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    if (old.dataset.chart) return;
    const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
    freshes.forEach((node, n) => (olds[n] ? patch(olds[n], node) : old.append(node)));
    olds.slice(freshes.length).forEach((node) => node.remove());
  }
}

async function follow() {
  while (main.dataset.live) {
    await pause(Number(main.dataset.live));
    if (document.hidden) continue;
    const { status, response } = await load(location.href);
    if (status >= 400 && status < 500) return location.reload(); // The sign-in has ended.
    const fresh = status === 200 && response?.querySelector("main");
    offline.hidden = Boolean(fresh);
    if (!fresh) continue;
    if (fresh.querySelector("[data-action=signIn]")) return location.reload();
    document.title = response.title;
    patch(main, fresh);
    dispatchEvent(new Event("patched"));
  }
}

async function fill(place) {
  const { status, response } = await load(place.dataset.fetch);
  if (status === 200) place.replaceChildren(...response.body.childNodes);
  else place.querySelector("p").textContent = "The code could not be fetched. Reload the page.";
}

follow();
document.querySelectorAll("[data-fetch]").forEach(fill);
