// Shows the view that the address names.

import { currentPlace, link, remember, remembered } from "./address.js";
import { NeedsToken, token } from "./api.js";
import { approvalsView } from "./approvals.js";
import { causesView } from "./causes.js";
import { conversationView } from "./conversation.js";
import { card, h, problem } from "./dom.js";
import { listView } from "./list.js";
import { overview } from "./overview.js";
import { reviewView } from "./review.js";
import { runView } from "./run.js";
import { shadowView } from "./shadow.js";
import { banners } from "./status.js";
import { revealFault } from "./text.js";
import { tryView } from "./try.js";
import { verdictView } from "./verdict.js";

const REFRESH_MS = 15_000;
const SCROLL_PAUSE_MS = 150;
const UNDER_VERDICTS = ["runs", "conversations"];

const main = document.querySelector("main");
const signOut = document.querySelector("#sign-out");
let latestRequest = 0;
let scrollTimer;

function view({ section, id, params }) {
  // The id is still percent-encoded, as the API needs it.
  const safeId = id.replaceAll("/", "%2F");
  if (section === "verdicts") return id ? verdictView(safeId) : listView(params);
  if (section === "runs" && id) return runView(safeId);
  if (section === "conversations" && id) return conversationView(safeId);
  if (section === "approvals") return approvalsView();
  if (section === "causes") return causesView();
  if (section === "review") return reviewView();
  if (section === "shadow") return shadowView(params);
  return section === "try" ? tryView(params) : overview();
}

async function show() {
  const request = ++latestRequest;
  const place = currentPlace();
  main.ariaBusy = true;
  const viewed = view(place).catch((error) => (error instanceof NeedsToken ? signIn() : failure(error)));
  const [content, faults] = await Promise.all([viewed, banners()]);
  if (request !== latestRequest) return;
  document.querySelector("#banners").replaceChildren(...faults);
  signOut.hidden = !token.get() || content.matches(".narrow");
  main.replaceChildren(content);
  main.querySelector("[autofocus]")?.focus();
  const section = UNDER_VERDICTS.includes(place.section) ? "verdicts" : place.section;
  for (const tab of document.querySelectorAll("nav [data-section]")) {
    tab.href = link(tab.dataset.section);
    tab.ariaCurrent = tab.dataset.section === section ? "page" : null;
  }
  scrollTo(0, remembered().scroll ?? 0);
  revealFault(main, { movePage: remembered().scroll == null });
  main.ariaBusy = false;
}

// A filter that the gateway refuses would otherwise follow the user to every page.
function failure(error) {
  const filtered = location.hash.includes("?");
  const withoutFilters = h("a", { href: `#/${currentPlace().path}` }, "Try without the filters");
  return h(".stack", problem(error), filtered && withoutFilters);
}

function signIn() {
  const field = h("input", { type: "password", autocomplete: "current-password", autofocus: true, required: true, pattern: "[ -~]+" });
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(field.value.trim());
    show();
  };
  const form = h("form.stack", { onsubmit },
    h("label", "The gateway's token", field),
    token.get() && problem({ message: "That token was refused." }),
    h("button.primary", "Sign in"));
  return h(".narrow", card("Sign in", form));
}

function rememberScroll() {
  if (main.ariaBusy !== "true") remember({ scroll: scrollY });
}

function refreshOverview() {
  const inUse = main.querySelector("[type=password], .plot:hover") || main.contains(document.activeElement);
  const isTyping = main.querySelector("[name=tag]")?.value;
  if (!currentPlace().section && !document.hidden && !inUse && !isTyping) show();
}

// The browser would restore the position before the rows have been fetched.
history.scrollRestoration = "manual";
addEventListener("click", rememberScroll, { capture: true });
addEventListener("scroll", () => {
  clearTimeout(scrollTimer);
  scrollTimer = setTimeout(rememberScroll, SCROLL_PAUSE_MS);
});
signOut.addEventListener("click", () => {
  token.forget();
  location.reload(); // which also forgets what was typed into the pages
});
addEventListener("hashchange", show);
setInterval(refreshOverview, REFRESH_MS);
show();
