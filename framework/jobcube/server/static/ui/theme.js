// Light or dark. The system decides until the user does.

import { button } from "./widgets.js";

const THEMES = ["system", "light", "dark"];

export function themeButton() {
  const show = (theme) => {
    document.documentElement.dataset.theme = theme;
    control.textContent = `Theme: ${theme}`;
  };
  const next = () => {
    localStorage.theme = THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % THEMES.length];
    show(localStorage.theme);
  };
  const control = button("", next, { class: "quiet" });
  show(localStorage.theme ?? THEMES[0]);
  return control;
}
