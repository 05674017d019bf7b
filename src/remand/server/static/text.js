// Showing judged text: each paragraph in its own direction, with the faults marked.

import { h, name } from "./dom.js";

const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufeff]/;
const PLACEHOLDER = /\[[A-Z_]+_\d+\]/g;
// Links, paths and codes are in Latin letters whatever the language is.
const LINK = /\w+:\/\/\S+/g;
const NOT_PROSE = /\d|\w[./@_=]+\w/;
const SAMPLE = 4000; // characters

// By the share of its words: dir="auto" goes by the first letter, and Hebrew often begins with a Latin name.
// A name of several words counts once, and a line that has only names keeps the direction `around` it.
export function direction(text, around = "ltr") {
  const tokens = text.slice(0, SAMPLE).replace(PLACEHOLDER, " ").replace(LINK, " ").split(/\s+/);
  const words = tokens.filter((token) => /\p{L}/u.test(token));
  const rightToLeft = words.filter((word) => RIGHT_TO_LEFT.test(word));
  const latin = words.filter((word) => !RIGHT_TO_LEFT.test(word) && !NOT_PROSE.test(word));
  const isName = (word = "") => /\p{Lu}/u.test(word);
  if (!rightToLeft.length) return { dir: latin.every((word) => isName(word)) ? around : "ltr" };
  const goesOnName = (word, index) => isName(word) && isName(words[index - 1]);
  const counted = words.filter((word, index) => latin.includes(word) && !goesOnName(word, index));
  return { dir: 2 * rightToLeft.length > counted.length ? "rtl" : "ltr" };
}

// The text cut into [piece, checks that fault it]. Spans count code points, and may overlap.
function pieces(text, findings) {
  const characters = Array.from(text);
  const edges = findings
    .filter(({ outcome }) => outcome !== "pass")
    .flatMap(({ check, spans }) => spans.flatMap(({ start, end }) => [[start, check, 1], [end, check, -1]]))
    .sort(([a], [b]) => a - b);
  const result = [];
  const openSpans = new Map();
  let read = 0;
  for (const [position, check, change] of [...edges, [characters.length, "", 0]]) {
    const checks = [...openSpans.keys()].filter((each) => openSpans.get(each));
    if (position > read) result.push([characters.slice(read, position).join(""), checks]);
    openSpans.set(check, (openSpans.get(check) ?? 0) + change);
    read = position;
  }
  return result;
}

function paragraphs(text, findings) {
  const lines = [[]];
  const { dir } = direction(text);
  for (const [piece, checks] of pieces(text, findings)) {
    // Each line keeps its line break, so that copied text is what was judged.
    for (const part of piece.split(/(?<=\n)/)) {
      lines.at(-1).push(checks.length ? h("mark", { title: checks.join(", ") }, part) : part);
      if (part.endsWith("\n")) lines.push([]);
    }
  }
  return lines.filter((line) => line.length).map((line) => {
    const paragraph = h("p", line);
    paragraph.dir = direction(paragraph.textContent, dir).dir;
    return paragraph;
  });
}

// The faults of a verdict that stand in one part of its case, other than the output.
export const marksIn = ({ marks }, part) => marks.filter((mark) => mark.part === part);

// Each place where a mark's text stands, in the shape of a finding.
function placesOf(marks, text) {
  return marks.filter((mark) => mark.text).map(({ check, text: fault }) => {
    const length = Array.from(fault).length;
    let end = 0;
    const spans = text.split(fault).slice(0, -1).map((before) => {
      end += Array.from(before).length + length;
      return { start: end - length, end };
    });
    return { check, outcome: "fail", spans };
  });
}

export const prose = (text) => withMarks(text, []);
export const withMarks = (text, marks) => h(".text", direction(text), paragraphs(text, placesOf(marks, text)));
export const marked = (output, findings) => h(".text.output", direction(output), paragraphs(output, findings));

// A long text scrolls inside its box, where its first fault could be out of sight.
export function revealFault(container, { movePage = false } = {}) {
  for (const box of container.querySelectorAll(".text, pre")) {
    const fault = box.querySelector("mark");
    if (fault) box.scrollTop = fault.offsetTop - box.clientHeight / 3;
  }
  if (movePage) container.querySelector(".case mark")?.scrollIntoView({ block: "nearest" });
}

function markedCall(call, marks, isAtFault) {
  const given = typeof call.arguments === "string" ? call.arguments : JSON.stringify(call.arguments, null, 2);
  const parts = pieces(given, placesOf(marks, given));
  const isMarked = isAtFault || parts.some(([, checks]) => checks.length) || marks.some(({ text }) => text && call.name.includes(text));
  return h(isMarked ? ".call.blamed" : ".call",
    h("small", "calls ", name(call.name), " ", isMarked && h("span.tag.fail", "at fault")),
    h("pre", parts.map(([piece, checks]) => (checks.length ? h("mark", { title: checks.join(", ") }, piece) : piece))));
}

export const toolCall = (call) => markedCall(call, [], false);

export function callsOf(verdict) {
  const marks = marksIn(verdict, "tools");
  const isFailedTool = Boolean(verdict.tool) && verdict.findings.some(({ outcome }) => outcome === "fail");
  return verdict.tool_calls.map((call, index) => markedCall(call, marks, isFailedTool || marks.some((mark) => mark.call === index)));
}

export function markedMessage({ role, content, name: speaker, is_error: isError, tool_calls: calls = [], attachments = [] }, marks) {
  const [kind, joint] = role === "tool" ? ["result", " of "] : [role, " "];
  return h(".message",
    h("small", kind, speaker && [joint, name(speaker)], " ", isError && h("span.tag.fail", "error")),
    content && withMarks(content, marks),
    attachments.map((text) => withMarks(text, marks)),
    calls.map(toolCall));
}

export const message = (given) => markedMessage(given, []);

// Whether the request was judged before there was a reply.
export const isInputAlone = ({ output, input, images, tool_calls: calls }) => output === "" && Boolean(input) && !images && !calls.length;

// What to say in place of an output that has no text.
export function standIn(verdict) {
  if (verdict.output == null) return "The text was not stored.";
  if (verdict.tool_calls.length) return `Calls ${verdict.tool_calls.map((call) => call.name).join(", ")}`;
  if (verdict.images) return "Pictures are not stored.";
  return verdict.outcome === "unjudged" && verdict.ending ? "There was no reply to judge." : "There is no output.";
}
