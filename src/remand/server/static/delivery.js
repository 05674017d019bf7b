// How a request ended, and what its caller got. All of it is read from the request's last verdict.

import { h, name } from "./dom.js";
import { ENDINGS } from "./format.js";
import { isInputAlone, prose } from "./text.js";

const LET_THROUGH = ["passed", "repaired", "allowed"];
const REPLACED = ["retry", "redact", "rewind", "restart", "reject", "fallback"];
const PARTS = { input: "the input", context: "the context", history: "an earlier message" };

export const endingTone = (ending) => ({ blocked: "fail", error: "fail", outage: "undecided", waiting: "undecided" })[ending];

export function endingWords({ ending, error }) {
  return error ? `${ENDINGS[ending]} (${error})` : ENDINGS[ending];
}

// What became of this verdict's output, if it did not reach the caller whole. `last` ended its request.
export function heldBack(verdict, last) {
  if (isInputAlone(verdict) || verdict.outcome === "unjudged") return null;
  const written = ({ output, tool_calls: calls }) => JSON.stringify([output, calls]);
  const isLastOutput = verdict.id === last.id || (verdict.output != null && written(verdict) === written(last));
  // Older logs say only what was done, and a bare check sends nothing itself.
  const isSent = verdict.request && last.ending ? LET_THROUGH.includes(last.ending) && isLastOutput : !REPLACED.includes(verdict.action);
  if (isSent) return null;
  if (verdict.tool) return "not run";
  const [output, delivered] = [verdict.output?.trim(), last.delivered?.trim()];
  if (output && verdict.tool_calls.length && delivered?.startsWith(output)) return "sent without its calls";
  if (verdict.id !== last.id || !output || !delivered) return "not sent";
  if (delivered === output) return null;
  const opening = output.split(/(?<=[.!?\n])/)[0];
  return output.startsWith(delivered) || delivered.startsWith(opening) ? "sent only in part" : "not sent";
}

function withheld({ part, checks, whole }) {
  const what = whole ? `The model did not get a text of ${PARTS[part] ?? part}` : `The model got ${PARTS[part] ?? part} masked`;
  return h("p.muted", what, checks.length > 0 && [", for ", checks.map((check, index) => [index > 0 && ", ", name(check)])], ".");
}

function whatWasGot(last) {
  if (LET_THROUGH.includes(last.ending) || (!last.ending && last.action !== "fallback")) return null;
  if (last.delivered?.trim()) return h(".message", h("small", "the caller got"), prose(last.delivered));
  if (last.action === "fallback" && last.delivered == null) return h("p.muted", "The caller got a fallback, whose text is not in the log.");
  return last.delivered != null && h("p.muted", "The caller got no text.");
}

// Nothing, where the caller simply got the last output.
export function delivery(last) {
  const got = whatWasGot(last);
  const isUnusual = last.ending && !LET_THROUGH.includes(last.ending);
  if (!got && !isUnusual && !last.withheld.length) return null;
  const tone = endingTone(last.ending);
  return h(".delivery",
    isUnusual && h(".tags", h(tone ? `span.tag.${tone}` : "span.tag", endingWords(last))),
    got,
    last.withheld.map(withheld));
}
