// The searchable list of verdicts.

import { currentScope, link } from "./address.js";
import { get } from "./api.js";
import { empty, h, problem, select } from "./dom.js";
import { howToSendTraffic } from "./empty.js";
import { ENDINGS, OUTCOMES } from "./format.js";
import { pagedRows } from "./rows.js";
import { conversationLink, scopeBar } from "./scope.js";

const TYPING_MS = 200;
const LABELS = { none: "Not labelled", any: "Labelled", right: "Judge was right", wrong: "Judge was wrong" };
const SOURCES = { chain: "Chains", agent: "Agents" };

function filterFields(params, checks) {
  const choice = (name, label, options) => select({ name }, label, options, params[name]);
  const checkNames = [...new Set([...checks, params.check])].filter(Boolean);
  return [
    h("input", {
      name: "q",
      type: "search",
      dir: "auto",
      maxlength: 200,
      value: params.q,
      placeholder: "Search words, or paste an id",
      "aria-label": "Search",
    }),
    choice("outcome", "Any outcome", Object.entries({ ...OUTCOMES, any: "Has a verdict", unjudged: "Not judged" })),
    choice("check", "Any check", checkNames.map((check) => [check, check === params.check && params.wording ? `${check}, as one policy words it` : check])),
    choice("ending", "Any ending", Object.entries(ENDINGS)),
    choice("label", "Labelled or not", Object.entries(LABELS)),
    choice("source", "Any source", Object.entries(SOURCES)),
  ];
}

// A link to the timeline, where the tags or the search box name a conversation.
async function conversationShortcut(text) {
  const scope = currentScope();
  const isChosen = scope.tag.some((tag) => tag.startsWith("conversation:"));
  if (!isChosen && !text.trim()) return "";
  const tag = isChosen ? scope.tag : [...scope.tag, `conversation:${text.trim()}`];
  const [found] = (await get("verdicts", { policy: scope.policy, tag, limit: 1 })).verdicts;
  if (!found) return "";
  const tenant = scope.tag.some((each) => each.startsWith("tenant:")) ? found.tags.tenant : null;
  const words = ["Show the conversation ", h("bdi", found.tags.conversation), " as a timeline"];
  return h("a.shortcut", { href: conversationLink({ ...found.tags, tenant }) }, words);
}

export async function listView(params) {
  const choices = await get("filters");
  const heading = h(".heading", h("h1", "Verdicts"));
  if (choices.empty) return h(".stack", heading, await howToSendTraffic());
  const results = h(".card.flush");
  const bar = h("", scopeBar(choices.policies));
  const onsubmit = (event) => event.preventDefault();
  const form = h("form.filters", { oninput, onsubmit }, filterFields(params, choices.checks));

  // The overview links to one wording of a criterion, which holds until another check is chosen.
  function chosen() {
    const filters = Object.fromEntries(new FormData(form));
    return { ...filters, wording: filters.check === params.check ? params.wording : null };
  }

  let latestSearch = 0;
  let typingTimer;

  async function search(restore) {
    const filters = { ...currentScope(), ...chosen() };
    const fetchPage = (paging) => get("verdicts", { ...filters, ...paging });
    const rows = pagedRows(fetchPage, empty("No verdict matches."), { restore });
    return (await Promise.all([conversationShortcut(filters.q), rows])).flat();
  }

  async function searchAgain() {
    if (!form.isConnected || document.querySelector("main").ariaBusy === "true") return;
    const thisSearch = ++latestSearch;
    const content = await search(false).catch((error) => [problem(error)]);
    if (thisSearch === latestSearch) results.replaceChildren(...content);
  }

  function oninput() {
    history.replaceState(null, "", link("verdicts", chosen()));
    bar.replaceChildren(scopeBar(choices.policies)); // its links carry the other filters
    clearTimeout(typingTimer);
    typingTimer = setTimeout(searchAgain, TYPING_MS);
  }

  results.append(...(await search(true)));
  return h(".stack", heading, bar, form, results);
}
