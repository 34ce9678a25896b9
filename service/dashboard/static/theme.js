// This blocks the first paint, so that a chosen theme never flashes the other.
{
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const usual = () => (system.matches ? "dark" : "light");
  const apply = () => {
    root.dataset.theme = localStorage.getItem("theme") ?? usual();
    dispatchEvent(new Event("themed"));
  };
  apply();
  system.addEventListener("change", apply);
  addEventListener("click", (event) => {
    if (!event.target.closest("#theme")) return;
    const wanted = root.dataset.theme === "dark" ? "light" : "dark";
    // Going back to the system's theme also follows the system again.
    if (wanted === usual()) localStorage.removeItem("theme");
    else localStorage.setItem("theme", wanted);
    apply();
  });
}
