// One verdict: the text with its faults marked, the reasons, and the evidence.

import { link } from "./address.js";
import { get } from "./api.js";
import { badge, card, empty, h, name } from "./dom.js";
import { ENDINGS, actionTaken, count, duration, money, plural } from "./format.js";
import { labelButtons } from "./labels.js";
import { verdictLink } from "./rows.js";
import { goingBack } from "./run.js";
import { conversationLink, tagLinks } from "./scope.js";
import { marked, message, prose, standIn, toolCall } from "./text.js";

const WORST_FIRST = { fail: 0, undecided: 1, pass: 2 };

function findingItem({ check, outcome, score, threshold, justification, judge, cause }) {
  const meter = h(".meter",
    h(`i.${outcome}`, { style: { width: `${score}%` } }),
    h("u", { style: { left: `${threshold}%` } }));
  return h("li.finding",
    h(".heading", name(check), badge({ outcome, score })),
    score != null && meter,
    justification && prose(justification),
    h("small", cause ? `cause: ${cause}` : `passes from ${threshold}`, " · ", h("bdi", judge)));
}

export function findingList(findings) {
  const sorted = findings.toSorted((a, b) => WORST_FIRST[a.outcome] - WORST_FIRST[b.outcome] || a.score - b.score);
  return sorted.length ? h("ul.findings", sorted.map(findingItem)) : empty("No check had anything to read.");
}

function details(verdict) {
  const { usage, run, step, turn, tags } = verdict;
  const inRun = run && h("a", { href: link(`runs/${run}`) }, "this run");
  const rows = {
    Time: new Date(verdict.time).toLocaleString(),
    Reply: ENDINGS[verdict.ending],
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

function evidence({ input, instructions, reference, context, documents, history = [] }) {
  const messages = (title, some) => some.length > 0 && card(title, h(".parts", some.map(message)));
  return [
    input && card("Input", prose(input)),
    messages("Since the input", history.filter((each) => each.after_input)),
    reference && card("Reference", prose(reference)),
    documents?.length > 0 && card("Context", h(".parts", documents.map(prose))),
    context?.length === 0 && card("Context", empty("It was empty.")),
    instructions && card("Instructions", prose(instructions)),
    messages("History", history.filter((each) => !each.after_input)),
  ];
}

function shadowCard(shadow) {
  const title = h("h2", "Shadow policy ", shadow.policy_name && name(shadow.policy_name));
  const header = h("header", title, h("a", { href: verdictLink(shadow) }, badge(shadow)));
  return h("section.card", header, findingList(shadow.findings));
}

function output(verdict) {
  const calls = verdict.tool_calls.map(toolCall);
  if (!verdict.output && !calls.length) return h("p.muted", standIn(verdict));
  return h(".parts", verdict.output && marked(verdict.output, verdict.findings), calls);
}

// The case in the order in which a person reads it.
export function caseParts(verdict) {
  const [input, ...rest] = evidence(verdict);
  return [input, card("Output", output(verdict)), rest];
}

export async function verdictView(id) {
  const verdict = await get(`verdicts/${id}`);
  return h(".stack",
    h(".heading.start",
      h("h1", verdict.shadow_of ? "Shadow verdict" : "Verdict"),
      badge(verdict),
      actionTaken(verdict) && h("bdi.muted", actionTaken(verdict))),
    goingBack(verdict),
    h(".case",
      card("Output", output(verdict), labelButtons(verdict)),
      h(".aside.stack", card("Findings", findingList(verdict.findings)), verdict.shadow && shadowCard(verdict.shadow)),
      h(".stack", evidence(verdict), card("Details", details(verdict)))));
}
