// A form with `data-action` goes to the API, with the token that guards against CSRF.

const csrf = document.querySelector("meta[name=csrf-token]").content;

// XMLHttpRequest, since `fetch` does not tell how far an upload has come.
function post(url, body = null, headers = {}, onProgress = null) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", url);
    request.responseType = "json";
    for (const entry of Object.entries({ "X-CSRF-Token": csrf, ...headers })) {
      request.setRequestHeader(...entry);
    }
    request.upload.onprogress = onProgress;
    request.onerror = () => reject(new Error("the connection to the server failed; try again"));
    request.onload = () => {
      if (request.status < 300) resolve(request.response);
      else reject(new Error(request.response?.detail ?? `the server answered ${request.status}`));
    };
    request.send(body);
  });
}

const postJson = (url, data) =>
  post(url, JSON.stringify(data), { "Content-Type": "application/json" });

function sizesBy(form, key) {
  const inputs = [...form.querySelectorAll(`[data-${key}]:enabled`)];
  return inputs.map((input) => [input.dataset[key], input.value.match(/[0-9]+/g).map(Number)]);
}

async function signIn(token) {
  await post("/sign-in", null, { Authorization: `Bearer ${token}` });
  // Anyone can write a link with a `next`, so it may only lead to this site.
  const next = URL.parse(new URLSearchParams(location.search).get("next") ?? "/", location.href);
  location.replace(next?.href.startsWith(`${location.origin}/`) ? next.href : "/");
}

const actions = {
  async post(form) {
    await post(form.action);
    location.reload();
  },

  signIn: (form) => signIn(form.elements.token.value.trim()),

  async upload(form) {
    const [file] = form.elements.file.files;
    const bar = form.querySelector("progress");
    const show = ({ loaded, total }) => {
      if (loaded < total) bar.value = loaded / total;
      else bar.removeAttribute("value"); // The server is parsing it.
    };
    const url = `${form.action}?${new URLSearchParams({ name: file.name })}`;
    bar.hidden = false;
    try {
      const model = await post(url, file, { "Content-Type": "application/octet-stream" }, show);
      location.assign(`/new/${model.id}`);
    } finally {
      bar.hidden = true;
    }
  },

  async submitJob(form) {
    const dims = sizesBy(form, "dim").map(([name, all]) => [name, all.length > 1 ? all : all[0]]);
    const request = {
      dims: Object.fromEntries(dims),
      shapes: Object.fromEntries(sizesBy(form, "shape")),
    };
    for (const [name, value] of new FormData(form)) {
      if (value) request[name] = form.elements[name].type === "number" ? Number(value) : value;
    }
    if (request.generate) request.generate = true; // A ticked box has the value "on".
    location.assign(`/jobs/${(await postJson(form.action, request)).id}`);
  },

  async createToken(form) {
    const { secret } = await postJson(form.action, Object.fromEntries(new FormData(form)));
    const created = form.querySelector("#created");
    const field = created.querySelector("input");
    form.querySelector(".filters").hidden = true;
    created.hidden = false;
    field.value = secret;
    field.focus();
    field.select();
  },
};

function showFault(fault, { message }) {
  const sentence = `${message[0].toUpperCase()}${message.slice(1)}`;
  if (fault) Object.assign(fault, { textContent: sentence, hidden: false });
  else alert(sentence);
}

addEventListener("submit", async (event) => {
  const form = event.target;
  const { action, confirm: question } = form.dataset;
  if (!action) return;
  event.preventDefault();
  if (form.ariaBusy === "true" || (question && !confirm(question))) return;
  const fault = form.querySelector("[role=alert]");
  if (fault) fault.hidden = true;
  form.ariaBusy = "true";
  try {
    await actions[action](form);
  } catch (error) {
    showFault(fault, error);
  } finally {
    form.ariaBusy = null;
  }
});

// A sign-in link has its token in the fragment, which no server or proxy is sent, and so none logs.
function followLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", `${location.origin}${location.pathname}${location.search}`);
  const fault = document.querySelector("[data-action=signIn] [role=alert]");
  signIn(token).catch((error) => showFault(fault, error));
}
addEventListener("hashchange", followLink);
followLink();

function enableControls() {
  for (const button of document.querySelectorAll("[data-needs-two]")) {
    button.disabled = button.form.querySelectorAll("input:checked").length !== 2;
  }
  const job = document.querySelector("[data-action=submitJob]")?.elements;
  if (job) job.seconds.disabled = job.trials.disabled = job.kind.value === "compile";
  if (job?.generate && job.sizes) job.sizes.disabled = job.generate.checked;
}
addEventListener("change", enableControls);
addEventListener("pageshow", enableControls);
