// Not a module, so that it runs before the first paint.
const root = document.documentElement;
const system = matchMedia("(prefers-color-scheme: dark)");

function applyTheme() {
  root.dataset.theme = localStorage.theme ?? (system.matches ? "dark" : "light");
}

applyTheme();
system.addEventListener("change", applyTheme);
document.addEventListener("click", (event) => {
  if (!event.target.closest("#theme")) return;
  localStorage.theme = root.dataset.theme === "dark" ? "light" : "dark";
  applyTheme();
});
