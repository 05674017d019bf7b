// A chain's run, step by step, or an agent's, turn by turn.

import { get } from "./api.js";
import { endingTone, endingWords } from "./delivery.js";
import { badge, h, name } from "./dom.js";
import { plural, totalCost } from "./format.js";
import { verdictLink, verdictRow } from "./rows.js";
import { tagLinks } from "./scope.js";
import { prose } from "./text.js";
import { requestsOf, timeline, wentWrong } from "./timeline.js";

const isJudged = ({ outcome }) => outcome !== "unjudged";

// How a request ended, if that stopped it. Logs of the first release have only its action.
function stop({ ending, action, error }) {
  if (ending === "error") return `ended with the error ${error}`;
  const stops = { waiting: "is waiting for approval", outage: "was stopped by an outage", cancelled: "was cancelled" };
  if (stops[ending]) return stops[ending];
  if (action === "fallback") return "was stopped, and fell back";
  return ending === "blocked" || action === "reject" ? "was stopped" : null;
}

export async function runView(id) {
  const { verdicts } = await get(`runs/${id}`);
  const isChain = verdicts.some((verdict) => verdict.step);
  return h(".stack",
    h(".heading.start",
      h("h1", isChain ? "Chain run" : "Agent run"),
      h("span.muted", `${plural(verdicts.filter(isJudged).length, "verdict")} · ${totalCost(verdicts)}`),
      tagLinks(verdicts[0].tags)),
    isChain ? chainRun(verdicts) : agentRun(verdicts));
}

function agentRun(verdicts) {
  const requests = requestsOf(verdicts);
  const turnOf = ({ turn, number }) => turn ?? number;
  const wrong = requests.find(wentWrong);

  function stopSentence(last) {
    const hasGoneOn = last.ending === "waiting" && last !== verdicts.at(-1);
    const how = hasGoneOn ? "had to wait for approval" : stop(last);
    return how && [last.tool ? ["The call of ", name(last.tool)] : "It", ` ${how} at turn ${turnOf(last)}.`];
  }

  const sentences = [
    wrong && `It first went wrong at turn ${turnOf(wrong[0])}.`,
    ...requests.map((request) => stopSentence(request.at(-1))),
  ].filter(Boolean);
  const summary = sentences.length ? sentences.map((sentence) => h("p", sentence)) : h("p", "No turn failed.");
  return [h(".summary", summary), timeline(requests, turnOf)];
}

// In the chain's own order. Logs of the first release have neither that order nor unchecked steps.
function stepNames(verdicts) {
  const inOrder = verdicts.toSorted((a, b) => a.turn - b.turn);
  const names = inOrder.flatMap((verdict) => (verdict.turn == null ? [verdict.blamed, verdict.step] : [verdict.step]));
  return [...new Set([...names, ...verdicts.map((verdict) => verdict.blamed)])].filter(Boolean);
}

// A step that was cancelled for a rewind, or that waited, has a later verdict which says more.
function chainSummary(verdicts) {
  const lasts = [...Map.groupBy(verdicts, ({ step, turn }) => `${turn} ${step}`).values()].map((own) => own.at(-1));
  const stopped = lasts.filter(stop);
  const causes = stopped.some(({ ending }) => ending !== "cancelled") ? stopped.filter(({ ending }) => ending !== "cancelled") : stopped;
  const allowed = lasts.filter((last) => !stop(last) && last.outcome !== "pass" && isJudged(last));
  const lines = [
    ...causes.map((last) => [
      h("p", "The step ", name(last.step), ` ${stop(last)}.`),
      ["fail", "undecided"].includes(last.outcome) && !last.blame?.includes(last.justification) && h(".reason", prose(last.justification)),
      last.blame && h(".reason", prose(last.blame)),
    ]),
    ...allowed.map((last) => h("p", "The step ", name(last.step), last.ending === "allowed" ? " did not pass, and was let through." : " has not passed.")),
  ];
  const wasRepaired = verdicts.some(({ outcome }) => ["fail", "undecided"].includes(outcome));
  return h(".summary", lines.length ? lines : h("p", wasRepaired ? "Each step that failed passed in the end." : "No step failed."));
}

function chainRun(verdicts) {
  const blamed = new Set(verdicts.map((verdict) => verdict.blamed));

  function step(stepName) {
    const attempts = verdicts.filter((verdict) => verdict.step === stepName);
    const last = attempts.at(-1);
    const tone = endingTone(last?.ending);
    return h(`li.card.step${blamed.has(stepName) ? ".blamed" : ""}`,
      h(".heading", name(stepName), blamed.has(stepName) && h("span.tag.fail", "blamed")),
      h(".tags",
        attempts.map((verdict) => h("a", { href: verdictLink(verdict) }, badge(verdict))),
        last?.ending && stop(last) && h(tone ? `span.tag.${tone}` : "span.tag", endingWords(last))),
      !attempts.length && h("small", "It has no checks of its own."));
  }

  return [
    chainSummary(verdicts),
    h("ol.steps", stepNames(verdicts).map(step)),
    h("section.card.flush",
      h("header", h("h2", "In order")),
      h(".rows", verdicts.map((attempt) => [verdictRow(attempt), goingBack(attempt)]))),
  ];
}

// Why the run went back after this verdict, or why it could not.
export function goingBack({ action, blamed, blame }) {
  const reason = blame && prose(blame);
  if (action === "restart") return h(".turn", "The run began again.", reason);
  if (action !== "rewind") return reason && h(".turn", reason);
  if (blamed) return h(".turn", "The fault began in ", name(blamed), ", so the run went back to it.", reason);
  return h(".turn", "The source could not be traced, so this step ran again.", reason);
}
