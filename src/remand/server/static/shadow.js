// A shadow policy beside the live one: what each delivered of the same requests, version by version.

import { link, linkHere } from "./address.js";
import { get } from "./api.js";
import { empty, h, name, tile } from "./dom.js";
import { count, percent, plural } from "./format.js";
import { pagedRows } from "./rows.js";
import { scopeBar, scopeWithTime } from "./scope.js";

const CHANGES = {
  would_block: { tab: "It would also block", title: "Would also block", note: "not blocked live" },
  would_allow: { tab: "It would let through", title: "Would let through", note: "blocked live" },
  would_change: { tab: "Other changes", title: "Other changes", note: "one repairs, and the other doesn't" },
};

function difference(more) {
  if (more === 0) return "as many as";
  return more > 0 ? `${count(more)} more than` : `${count(-more)} fewer than`;
}

const versionsOf = ({ version, shadow_version }) => ({ version, shadow_version });

function comparison(figures, scope) {
  const { pairs, live_blocks: live, shadow_blocks: shadow, shadow_undecided: undecided } = figures;
  const policy = (title) => (title ? name(title) : "unnamed");
  const version = (text) => h("code", { title: text }, text.slice(-8));
  const changed = Object.keys(CHANGES).reduce((sum, change) => sum + figures[change], 0);
  const side = (title, blocks, ...notes) => tile(h("span", title), count(blocks), [`${percent(blocks, pairs)} of ${count(pairs)}`, ...notes]);
  const changeTile = ([change, { title, note }]) =>
    tile(h("span", title), count(figures[change]), note, link("shadow", { ...scope, ...versionsOf(figures), change }));
  return h("section.stack",
    h("h2", "The shadow ", policy(figures.shadow), ` would block ${difference(shadow - live)} the live policy `, policy(figures.policy),
      `, and would end ${changed ? count(changed) : "none"} of ${plural(pairs, "request")} otherwise`),
    h("small", "Live version ", version(figures.version), " · shadow version ", version(figures.shadow_version)),
    h(".tiles.shadow",
      side("Live blocks", live, figures.live_repairs > 0 && `; ${count(figures.live_repairs)} repaired or put to a person`),
      side("Shadow blocks", shadow,
        figures.shadow_repairs > 0 && `; ${count(figures.shadow_repairs)} to repair or put to a person`,
        undecided > 0 && `; ${count(undecided)} undecided`),
      Object.entries(CHANGES).map(changeTile)));
}

export async function shadowView(params) {
  const scope = scopeWithTime("day");
  const change = Object.hasOwn(CHANGES, params.change) ? params.change : "would_block";
  const [choices, { shadows }] = await Promise.all([get("filters"), get("shadows", scope)]);
  const top = [h("h1", "Shadow policies"), scopeBar(choices.policies, "day")];
  if (!shadows.length) {
    const how = ["No shadow verdicts match. Add ", h("code", "shadow: FILE"), " to a policy to try another beside it."];
    return h(".stack", top, h(".card", empty(how)));
  }
  // The list is of one pair of versions, and stands under their figures.
  const isChosen = ({ version, shadow_version }) => version === params.version && shadow_version === params.shadow_version;
  const chosen = shadows.find(isChosen) ?? shadows[0];
  const fetchPage = (paging) => get(`shadows/${change}`, { ...scope, policy: chosen.policy, ...versionsOf(chosen), ...paging });
  const rows = await pagedRows(fetchPage, empty("None."), { noun: "request" });
  const tabs = Object.entries(CHANGES).map(([key, { tab }]) =>
    h("a", { href: linkHere({ change: key }), "aria-current": key === change && "true" }, tab));
  return h(".stack",
    top,
    comparison(chosen, scope),
    h("section.card.flush", h("header", h(".segments", tabs)), rows),
    shadows.filter((figures) => figures !== chosen).map((figures) => comparison(figures, scope)));
}
