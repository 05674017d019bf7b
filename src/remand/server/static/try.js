// A box to try a text against one of the gateway's policies.

import { linkHere } from "./address.js";
import { get, post } from "./api.js";
import { badge, card, empty, h, problem } from "./dom.js";
import { duration, money } from "./format.js";
import { labelButtons } from "./labels.js";
import { verdictLink } from "./rows.js";
import { marked, prose, revealFault } from "./text.js";
import { findingList } from "./verdict.js";

const REPEAT_MS = 1000; // rules answer between the two clicks of a double click
const draft = { output: "", input: "", context: "" }; // it outlasts a visit to another view

function field(name, title, hint, rows) {
  const box = h("textarea", { name, rows, autofocus: name === "output", dir: "auto", oninput: () => (draft[name] = box.value) }, draft[name]);
  return h("label", h("span", title, " ", h("small", hint)), box);
}

function policyField(policies, chosen) {
  const onchange = (event) => (location.hash = linkHere({ policy: event.target.value }));
  const options = policies.map(({ name }) => h("option", { value: name, selected: name === chosen.name }, name));
  return policies.length > 1 && h("label", h("span", "Policy"), h("select", { onchange }, options));
}

// `fetch` takes a header's bytes as Latin-1 characters, and the gateway reads them as UTF-8.
const asHeader = (text) => String.fromCharCode(...new TextEncoder().encode(text));

async function judge(policy) {
  const { output, input, context } = draft;
  const body = { input: input || null, explain: true, ...((output || context) && { output, context: context || null }) };
  const verdict = await post("check", body, { "x-remand-policy": asHeader(policy.name) });
  const logged = await get(`verdicts/${verdict.id}`); // it knows whether a label would be of use
  const spent = `${duration(verdict.seconds)} · ${money(verdict.usage.cost_usd)} · `;
  return h("section.card",
    h("header", badge(verdict), h("small", spent, h("a", { href: verdictLink(verdict) }, "In the log"))),
    h(".parts", output && marked(output, verdict.findings), findingList({ ...verdict, criteria: logged.criteria })),
    labelButtons(logged));
}

export async function tryView(params) {
  const { policies } = await get("policies");
  const heading = h(".heading", h("h1", "Try a text"));
  if (!policies.length) {
    return h(".stack", heading, h(".card", empty("This gateway only shows its log. Start it with --policy to judge.")));
  }
  const named = (wanted) => policies.find(({ name }) => name === wanted);
  const policy = named(params.policy) ?? named("default") ?? policies[0];
  const checks = h("ul.demands", policy.checks.map(({ name }) => h("li", h("bdi.name", name), prose(policy.demands[name]))));
  const answer = h("", { "aria-live": "polite" }, card("This policy checks", checks));
  const button = h("button.primary", "Judge");
  let answered = {};

  async function onsubmit(event) {
    event.preventDefault();
    const asked = JSON.stringify(draft);
    const isRepeat = asked === answered.asked && Date.now() - answered.time < REPEAT_MS;
    if (button.disabled || isRepeat) return;
    if (!Object.values(draft).some((text) => text.trim())) {
      return answer.replaceChildren(problem({ message: "Write an output, or an input, to judge." }));
    }
    button.disabled = true;
    answer.replaceChildren(h(".card", empty("Judging…")));
    answer.replaceChildren(await judge(policy).catch(problem));
    answered = { asked, time: Date.now() };
    button.disabled = false;
    answer.scrollIntoView({ block: "nearest" });
    revealFault(answer);
  }

  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) onsubmit(event);
  }

  const form = h("form.card.stack", { onsubmit, onkeydown },
    policyField(policies, policy),
    field("output", "Output", "what the model wrote", 6),
    field("input", "Input", "what it was asked; optional", 2),
    field("context", "Context", "the evidence; optional", 4),
    button);
  return h(".stack", heading, h(".halves", form, answer));
}
