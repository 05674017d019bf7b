// One verdict: the text with its faults marked, the reasons, and the evidence.

import { link } from "./address.js";
import { get } from "./api.js";
import { delivery, endingWords, heldBack } from "./delivery.js";
import { badge, card, empty, h, name } from "./dom.js";
import { actionTaken, count, duration, money, plural } from "./format.js";
import { labelButtons } from "./labels.js";
import { verdictLink } from "./rows.js";
import { goingBack } from "./run.js";
import { conversationLink, tagLinks } from "./scope.js";
import { callsOf, isInputAlone, marked, markedMessage, marksIn, prose, standIn, withMarks } from "./text.js";

const WORST_FIRST = { fail: 0, undecided: 1, pass: 2 };

function findingItem({ check, outcome, score, threshold, justification, judge, cause }, criterion) {
  const meter = h(".meter",
    h(`i.${outcome}`, { style: { width: `${score}%` } }),
    h("u", { style: { left: `${threshold}%` } }));
  return h("li.finding",
    h(".heading", name(check), badge({ outcome, score })),
    criterion && h(".reason.criterion", prose(criterion)),
    score != null && meter,
    justification && prose(justification),
    h("small", cause ? `cause: ${cause}` : `passes from ${threshold}`, " · ", h("bdi", judge)));
}

export function findingList({ findings, outcome, criteria = {} }) {
  if (outcome === "unjudged") return empty("No check was run.");
  const sorted = findings.toSorted((a, b) => WORST_FIRST[a.outcome] - WORST_FIRST[b.outcome] || a.score - b.score);
  return sorted.length ? h("ul.findings", sorted.map((finding) => findingItem(finding, criteria[finding.check]))) : empty("No check had anything to read.");
}

function details(verdict) {
  const { usage, run, step, turn, tags } = verdict;
  const inRun = run && h("a", { href: link(`runs/${run}`) }, "this run");
  const rows = {
    Time: new Date(verdict.time).toLocaleString(),
    Request: endingWords(verdict.attempts.at(-1)),
    Latency: duration(verdict.seconds),
    Cost: `${money(usage.cost_usd)}, ${plural(usage.calls, "judge call")}`,
    Tokens: usage.calls > 0 && `${count(usage.input_tokens)} in, ${count(usage.output_tokens)} out`,
    Pictures: verdict.images > 0 && `${verdict.images}, not stored`,
    Step: step && [h("bdi", step), " in ", inRun],
    Turn: run && !step && [turn && `${turn} in `, inRun],
    Conversation: tags.conversation != null && h("a", { href: conversationLink(tags) }, "Show the timeline"),
    Tags: Object.keys(tags).length > 0 && tagLinks(tags),
    "Shadow of": verdict.shadow_of && h("a", { href: verdictLink({ id: verdict.shadow_of }) }, "the live verdict"),
    Policy: verdict.policy_name && h("bdi", verdict.policy_name),
    Version: h("code", verdict.policy),
    Id: h("code", verdict.id),
  };
  const given = Object.entries(rows).filter(([, value]) => value);
  return h("dl", given.map(([term, value]) => [h("dt", term), h("dd", value)]));
}

const inputCard = (verdict, ...more) => verdict.input && card("Input", withMarks(verdict.input, marksIn(verdict, "input")), more);

function evidence(verdict) {
  const { instructions, reference, context, documents, history = [], asides = [], tool_specs: tools } = verdict;
  const marks = verdict.marks.filter(({ part }) => part !== "tools");
  const text = (given) => withMarks(given, marks);
  const messages = (title, some) => some.length > 0 && card(title, h(".parts", some.map((each) => markedMessage(each, marks))));
  const aside = (given) => h(".message", h("small", `${given.kind}, with the ${given.parts.join(" and ")}`), withMarks(given.text, verdict.marks));
  return [
    messages("Since the input", history.filter((each) => each.after_input)),
    reference && card("Reference", prose(reference)),
    documents?.length > 0 && card("Context", h(".parts", documents.map(text))),
    context?.length === 0 && card("Context", empty("It was empty.")),
    asides.length > 0 && card("Other texts that were read", h(".parts", asides.map(aside))),
    marksIn(verdict, "tool_specs").length > 0 && card("Tools", text(JSON.stringify(tools, null, 2))),
    instructions && card("Instructions", text(instructions)),
    messages("History", history.filter((each) => !each.after_input)),
  ];
}

function shadowCard(shadow) {
  const title = h("h2", "Shadow policy ", shadow.policy_name && name(shadow.policy_name));
  const header = h("header", title, h("a", { href: verdictLink(shadow) }, badge(shadow)));
  return h("section.card", header, findingList(shadow));
}

function outputCard(verdict, note, ...more) {
  const [text, calls] = [!verdict.tool && verdict.output, callsOf(verdict)];
  return h("section.card",
    h("header", h("h2", "Output"), note && h("b.held", note)),
    text || calls.length ? h(".parts", text && marked(text, verdict.findings), calls) : h("p.muted", standIn(verdict)),
    more);
}

// The case in the order in which a person reads it.
export const caseParts = (verdict) => [inputCard(verdict), !isInputAlone(verdict) && outputCard(verdict), evidence(verdict)];

function requestCard({ id, attempts }) {
  const got = delivery(attempts.at(-1));
  const attempt = (each) => h("a", { href: verdictLink(each), "aria-current": each.id === id && "true" }, badge(each), " ", actionTaken(each));
  return (got || attempts.length > 1) && card("Its request", h(".stack", attempts.length > 1 && h("ol.attempts", attempts.map((each) => h("li", attempt(each)))), got));
}

export async function verdictView(id) {
  const verdict = await get(`verdicts/${id}`);
  const isInput = isInputAlone(verdict);
  const held = !verdict.shadow_of && heldBack(verdict, verdict.attempts.at(-1));
  return h(".stack",
    h(".heading.start",
      h("h1", verdict.shadow_of ? "Shadow verdict" : "Verdict"),
      badge(verdict),
      actionTaken(verdict) && h("bdi.muted", actionTaken(verdict))),
    goingBack(verdict),
    h(".case",
      isInput ? inputCard(verdict, labelButtons(verdict)) : outputCard(verdict, held, labelButtons(verdict)),
      h(".aside.stack", card("Findings", findingList(verdict)), requestCard(verdict), verdict.shadow && shadowCard(verdict.shadow)),
      h(".stack", !isInput && inputCard(verdict), evidence(verdict), card("Details", details(verdict)))));
}
