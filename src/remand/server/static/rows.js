// Verdicts as the rows of a list, a page at a time.

import { link, remember, remembered } from "./address.js";
import { endingTone, endingWords } from "./delivery.js";
import { badge, h, problem, when } from "./dom.js";
import { actionTaken, count, plural } from "./format.js";
import { direction, isInputAlone, standIn } from "./text.js";

const MAX_PAGE = 200; // the most that the API gives at once
const MAX_TOTAL = 10_000; // the most that it counts
const TAGS_SHOWN = 3;
const SHADOW_RESULTS = { delivered: "would deliver", repaired: "would repair or ask", blocked: "would block" };

export const verdictLink = (verdict) => link(`verdicts/${verdict.id}`);

export function failedChecks({ outcome, findings }) {
  return outcome === "pass" ? [] : findings.filter((finding) => finding.outcome === outcome).map(({ check }) => check);
}

export function verdictRow(verdict) {
  // Beside a shadow's verdict, the reason of interest is that of the one that blocks.
  const blocking = [verdict, verdict.shadow].find((each) => ["fail", "undecided"].includes(each?.outcome));
  const isInput = isInputAlone(verdict);
  const said = isInput ? verdict.input : verdict.output;
  const note = blocking ? blocking.justification : !isInput && verdict.input;
  const tags = Object.entries(verdict.tags).slice(0, TAGS_SHOWN).map(([key, value]) => `${key}:${value}`);
  const origin = [verdict.policy_name, ...tags].filter(Boolean).join(" · ");
  const isCutShort = ["waiting", "error", "cancelled"].includes(verdict.ending);
  const tone = endingTone(verdict.ending);
  return h("a.row", { href: verdictLink(verdict) },
    badge(verdict),
    h(".said",
      said?.trim() ? h("p", direction(said), said) : h("p.muted", standIn(verdict)),
      note && h("small", direction(note), note),
      origin && h("small.origin", origin)),
    h(".tags",
      verdict.label && h("span.tag.accent", `labelled ${verdict.label}`),
      isInput && h("span.tag", "input"),
      isCutShort && h(tone ? `span.tag.${tone}` : "span.tag", endingWords(verdict)),
      verdict.step && h("bdi.tag", `step ${verdict.step}`),
      blocking && failedChecks(blocking).map((check) => h("bdi.tag.name", check)),
      actionTaken(verdict) && h("small", actionTaken(verdict)),
      verdict.shadow && [h("small", `shadow ${SHADOW_RESULTS[verdict.results.shadow]}:`), badge(verdict.shadow)]),
    when(verdict.time));
}

// `fetchPage(paging)` gives {verdicts, next}, and a first page has their total too.
// Whoever had scrolled down comes back to the same rows, and is told of newer ones.
export async function pagedRows(fetchPage, nothing, { restore = true, noun = "result" } = {}) {
  const [head, rows, foot] = [h(".total"), h(".rows"), h(".foot")];
  let newest;

  function add({ verdicts, next }) {
    rows.append(...verdicts.map((verdict) => verdictRow(verdict)));
    if (next) foot.replaceChildren(h("button", { onclick: (event) => showOlder(event.target, next) }, "Show older"));
    else foot.replaceChildren(rows.children.length ? "" : nothing);
    return next;
  }

  async function showOlder(button, before) {
    button.disabled = true;
    try {
      add(await fetchPage({ before }));
    } catch (error) {
      button.disabled = false;
      foot.replaceChildren(problem(error), button);
    }
  }

  function showTotal({ total }, ...more) {
    head.replaceChildren(h("small", total == null ? `Over ${count(MAX_TOTAL)} ${noun}s` : plural(total, noun)), ...more);
  }

  function showLatest(page) {
    newest = page.verdicts[0]?.seq;
    remember({ newest: undefined, rowCount: undefined });
    rows.replaceChildren();
    showTotal(page);
    add(page);
  }

  const [latest, left] = [await fetchPage({}), remembered()];
  if (restore && left.rowCount && left.scroll > 0) {
    newest = left.newest;
    let before = newest + 1;
    while (before && rows.children.length < left.rowCount) {
      before = add(await fetchPage({ before, limit: Math.min(left.rowCount - rows.children.length, MAX_PAGE) }));
    }
    const onclick = () => fetchPage({}).then(showLatest, (error) => head.replaceChildren(problem(error)));
    showTotal(latest, latest.verdicts[0]?.seq > newest ? h("button.link", { onclick }, "Show the newer ones") : "");
  } else {
    showLatest(latest);
  }
  rows.addEventListener("click", () => remember({ newest, rowCount: rows.children.length }));
  return [head, rows, foot];
}

// A reload asks for what is new.
const [navigation] = performance.getEntriesByType("navigation");
if (navigation?.type === "reload") remember({ newest: undefined, rowCount: undefined });
