import { notify } from "../dialogs.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { remember } from "../session.js";

export function signIn(refusal, signedIn) {
  const onsubmit = (event) => {
    event.preventDefault();
    if (remember(event.target.elements.token.value)) signedIn();
    else notify("That is neither a token nor a sign-in link.", true);
  };
  const field = { name: "token", type: "password", required: true, autofocus: true, autocomplete: "off" };
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    refusal && h("p.notice.failed", { role: "alert" }, `${sentence(refusal)}.`),
    h("p", "Open the link that ", h("code", "qyard web"), " printed, or run this on the cluster and paste what it prints:"),
    h("pre", "qyard token"),
    h("label", "Token or sign-in link", h("input", field)),
    h("button.primary", "Sign in"),
  );
}
