// A conversation or an agent's run, request by request: each attempt, what the guard did, and what the caller got.

import { delivery, heldBack } from "./delivery.js";
import { badge, h, name, when } from "./dom.js";
import { actionTaken } from "./format.js";
import { failedChecks, verdictLink } from "./rows.js";
import { callsOf, isInputAlone, marked, markedMessage, marksIn, prose, standIn } from "./text.js";

// The verdicts of each request. The API gives them in order, with their request's number.
export const requestsOf = (verdicts) => [...Map.groupBy(verdicts, ({ number }) => number).values()];

export const wentWrong = (request) =>
  request.some(({ outcome, ending }) => ending === "error" || (["fail", "undecided"].includes(outcome) && ending !== "waiting"));

function attempt(verdict, last) {
  const hasText = Boolean(verdict.output?.trim()) && !verdict.tool;
  const held = heldBack(verdict, last);
  const isBlank = !hasText && !verdict.tool_calls.length;
  if (verdict.outcome === "unjudged" && isBlank) return h("a.muted", { href: verdictLink(verdict) }, "There was no reply to judge.");
  const reason = ["fail", "undecided"].includes(verdict.outcome) && verdict.justification;
  return h(`.attempt.${verdict.outcome}${held ? ".held" : ""}`,
    hasText && h(".message", h("small", "assistant"), marked(verdict.output, verdict.findings)),
    callsOf(verdict),
    isBlank && h("p.muted", isInputAlone(verdict) ? "Judged before the model was asked." : standIn(verdict)),
    h(".tags",
      h("a", { href: verdictLink(verdict) }, badge(verdict)),
      failedChecks(verdict).map((check) => h("bdi.tag.name", check)),
      held && h("b.held", held),
      actionTaken(verdict) && h("bdi.action", actionTaken(verdict))),
    reason && h(".reason", prose(reason)));
}

// An agent's later turns repeat the user's message, which is shown once.
function isNewMessage(first, previous) {
  const goesOn = first.turn > 1 || first.tool || first.tool_results.length > 0;
  return Boolean(first.input) && !(goesOn && previous?.input === first.input);
}

// `turnOf(verdict)` gives the number to show.
export function timeline(requests, turnOf, { marksFirstWrong = true } = {}) {
  const firstWrong = marksFirstWrong ? requests.findIndex(wentWrong) : -1;
  return h("ol.timeline", requests.map((request, index) => {
    const [first, last] = [request[0], request.at(-1)];
    const previous = requests.slice(0, index).findLast(([other]) => other.input)?.at(-1);
    return h(index === firstWrong ? "li.card.blamed" : "li.card",
      h("header",
        h("h2", `Turn ${turnOf(first)}`, first.step && [" · ", name(first.step)], first.tool && [" · the tool ", name(first.tool)]),
        index === firstWrong && h("span.tag.fail", "first went wrong here"),
        when(first.time)),
      isNewMessage(first, previous) && h(".asked", markedMessage({ role: "user", content: first.input }, marksIn(first, "input"))),
      first.tool_results.map((result) => h(".asked", markedMessage(result, marksIn(first, "context")))),
      request.map((verdict) => attempt(verdict, last)),
      delivery(last));
  }));
}
