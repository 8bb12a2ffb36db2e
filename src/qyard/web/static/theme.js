// Light or dark: the system's choice, until the user makes one.

const KEY = "qyard.theme";
const system = matchMedia("(prefers-color-scheme: dark)");

const systemTheme = () => (system.matches ? "dark" : "light");
const current = () => localStorage.getItem(KEY) ?? systemTheme();
const apply = () => (document.documentElement.dataset.theme = current());

export function toggleTheme() {
  const other = current() === "dark" ? "light" : "dark";
  if (other === systemTheme()) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, other);
  apply();
}

system.onchange = apply;
apply();
