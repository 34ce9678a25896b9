// The records that are ticked for a comparison. The tab remembers them from page to page.

const form = document.querySelector("form#records");
const key = `ticks ${location.pathname}`;
const ticked = new Set(JSON.parse(sessionStorage.getItem(key) ?? "[]"));

function show() {
  sessionStorage.setItem(key, JSON.stringify([...ticked]));
  const boxes = [...form.querySelectorAll("[type=checkbox]")];
  for (const box of boxes) box.checked = ticked.has(box.value);
  const unseen = [...ticked].filter((id) => !boxes.some((box) => box.value === id));
  form.querySelector("[data-needs-two]").disabled = ticked.size !== 2;
  const clear = form.querySelector("#elsewhere");
  clear.textContent = `Clear the ${unseen.length} ticked on other pages`;
  clear.hidden = !unseen.length;
  clear.onclick = () => {
    for (const id of unseen) ticked.delete(id);
    show();
  };
}

if (form) {
  form.addEventListener("change", ({ target }) => {
    ticked[target.checked ? "add" : "delete"](target.value);
    show();
  });
  form.addEventListener("formdata", ({ formData }) => {
    formData.delete("id");
    for (const id of ticked) formData.append("id", id);
  });
  addEventListener("pageshow", show);
  show();
}
