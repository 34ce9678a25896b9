// A form with `data-action` goes to the API, with the token that guards against CSRF.

const csrf = document.querySelector("meta[name=csrf-token]").content;
const root = document.querySelector("meta[name=root]").content;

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
      else {
        const message = request.response?.detail ?? `the server answered ${request.status}`;
        reject(Object.assign(new Error(message), { status: request.status }));
      }
    };
    request.send(body);
  });
}

const postJson = (url, data) =>
  post(url, JSON.stringify(data), { "Content-Type": "application/json" });

const numbers = (text) => text.match(/[0-9]+/g).map(Number);

// A comma makes a list, even of one.
const oneOrList = (text) => (text.includes(",") ? numbers(text) : Number(text));

function fieldsBy(form, key, read) {
  const inputs = [...form.querySelectorAll(`[data-${key}]:enabled`)].filter((each) => each.value);
  return Object.fromEntries(inputs.map((input) => [input.dataset[key], read(input.value)]));
}

async function signIn(token) {
  await post(`${root}/sign-in`, null, { Authorization: `Bearer ${token}` });
  // Anyone can write a link with a `next`, so it may only lead to this site.
  const home = `${location.origin}${root}/`;
  const next = URL.parse(new URLSearchParams(location.search).get("next") ?? home, location.href);
  location.replace(next?.href.startsWith(home) ? next.href : home);
}

// An action that gives STAY has left the page as it was, so its form may be sent again.
const STAY = Symbol();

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
      location.assign(`${root}/new/${model.id}`);
    } finally {
      bar.hidden = true;
    }
  },

  async submitJob(form) {
    const { targets, ...request } = JSON.parse(form.dataset.kept);
    request.dims = fieldsBy(form, "dim", oneOrList);
    request.shapes = fieldsBy(form, "shape", numbers);
    for (const [name, value] of new FormData(form)) {
      if (value) request[name] = form.elements[name].type === "number" ? Number(value) : value;
    }
    if (request.generate) request.generate = true; // A ticked box has the value "on".
    if (request.threads) request.threads = oneOrList(request.threads);
    if (["all", "kept"].includes(request.target)) {
      request.targets = request.target === "all" ? "all" : targets;
      delete request.target;
    }
    location.assign(`${root}/jobs/${(await postJson(form.action, request)).id}`);
  },

  async createToken(form) {
    const { secret } = await postJson(form.action, Object.fromEntries(new FormData(form)));
    const created = document.querySelector("#created");
    const field = created.querySelector("input");
    form.hidden = true;
    created.hidden = false;
    field.value = secret;
    field.focus();
    field.select();
  },

  async moveRecords(form, { value: verb }) {
    const { ids, author, since } = Object.fromEntries(new FormData(form));
    const filter = { ids: ids.match(/[^\s,]+/g) ?? [], author: author?.trim() || null };
    if (since) filter.since = new Date(since).toISOString();
    const url = `${form.action}/${verb}`;
    const { records } = await postJson(url, { ...filter, dry_run: true });
    if (!records) throw new Error(`there is no such record to ${verb}`);
    if (!confirm(`This will ${verb} ${records} record${records > 1 ? "s" : ""}.`)) return STAY;
    await postJson(url, filter);
    location.assign(`${root}/records`);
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
    // The next page takes a while to come, and until then the form stays busy.
    if ((await actions[action](form, event.submitter)) === STAY) form.ariaBusy = null;
  } catch (error) {
    if (error.status === 401 && action !== "signIn") return location.reload(); // It has ended.
    showFault(fault, error);
    form.ariaBusy = null;
  }
});

// Going back may show a page just as it was left.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) for (const form of document.forms) form.ariaBusy = null;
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
  const form = document.querySelector("[data-action=submitJob]");
  if (!form) return;
  const job = form.elements;
  const compiles = job.kind.value === "compile";
  job.seconds.disabled = job.trials.disabled = compiles;
  for (const input of form.querySelectorAll("[data-dim]")) input.required = !compiles;
  if (job.generate && job.sizes) job.sizes.disabled = job.generate.checked;
}

addEventListener("change", enableControls);
addEventListener("pageshow", enableControls);
