// The latest failures, grouped by check and then by what is at fault.

import { link } from "./address.js";
import { get } from "./api.js";
import { empty, h, name } from "./dom.js";
import { count, percent, plural } from "./format.js";
import { verdictRow } from "./rows.js";
import { scopeBar, scopeWithTime } from "./scope.js";
import { direction, prose } from "./text.js";

const EXAMPLES = 3;

function group({ typical, ids }, verdicts, isAlone) {
  const rows = h(".rows", ids.slice(0, EXAMPLES).map((id) => verdictRow(verdicts.get(id))));
  const onclick = (event) => {
    rows.append(...ids.slice(EXAMPLES).map((id) => verdictRow(verdicts.get(id))));
    event.target.remove();
  };
  return h("section.card.flush.cause",
    h("header",
      typical ? h("h3", direction(typical), typical) : h("h3.muted", isAlone ? "No two are alike" : "The rest, of which few are alike"),
      h("span", h("b", count(ids.length)), " ", h("small", percent(ids.length, verdicts.size)))),
    rows,
    h(".foot", ids.length > EXAMPLES && h("button", { onclick }, `Show all ${count(ids.length)}`)));
}

function ofOneCheck(causes, verdicts) {
  const [{ check, criterion }] = causes;
  const failures = causes.reduce((sum, { ids }) => sum + ids.length, 0);
  return h("section.stack.causes",
    h("", h("h2", name(check), ` failed ${count(failures)} of them`), criterion && h(".reason", prose(criterion))),
    causes.map((cause) => group(cause, verdicts, causes.length === 1)));
}

export async function causesView() {
  const [choices, found] = await Promise.all([get("filters"), get("causes", scopeWithTime("day"))]);
  const verdicts = new Map(found.verdicts.map((verdict) => [verdict.id, verdict]));
  const top = [h("h1", "Causes"), scopeBar(choices.policies, "day")];
  if (!verdicts.size) return h(".stack", top, h(".card", empty("No verdict failed in that time.")));
  const byCheck = Map.groupBy(found.causes, ({ check, criterion }) => JSON.stringify([check, criterion]));
  const review = h("a", { href: link("review") }, "Review some");
  return h(".stack",
    top,
    h("p", `${found.cut ? "The latest " : ""}${plural(verdicts.size, "failed verdict")}. One that failed two checks counts under both. `, review, " to teach the judge."),
    [...byCheck.values()].map((causes) => ofOneCheck(causes, verdicts)));
}
