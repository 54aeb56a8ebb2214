// Trades a token for a session cookie. The token itself is never kept.

import * as api from "../api.js";
import { field, form, input } from "../forms/form.js";
import { el } from "../ui/dom.js";
import { heading } from "../ui/widgets.js";

export function signInPage(enter) {
  const token = field(
    "Token",
    input({ type: "password", autocomplete: "current-password", autofocus: true }),
    {
      help: ["An administrator makes one with ", el("code", "jobcube token create USER"), "."],
      required: true,
      claims: /token/,
    },
  );
  const submit = async () => enter(await api.signIn(token.value()));
  return el(
    "div.stack.card.padded.sign-in",
    heading("Sign in"),
    form({ fields: [token], action: "Sign in", submit }, token.element),
  );
}
