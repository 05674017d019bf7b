// The review queue: one case at a time, labelled with one key. The verdict is hidden until then, so that it sways nobody.

import { currentScope, link } from "./address.js";
import { get, post } from "./api.js";
import { badge, card, empty, h, name, problem } from "./dom.js";
import { count } from "./format.js";
import { isDoubleTap, noteField } from "./labels.js";
import { verdictLink } from "./rows.js";
import { scopeBar } from "./scope.js";
import { prose } from "./text.js";
import { caseParts } from "./verdict.js";

// What the case is held against, in an order that says nothing of the verdict.
function demands(verdict, policies) {
  const served = policies.find((policy) => policy.version === verdict.policy)?.demands ?? {};
  const words = { ...served, ...verdict.criteria };
  const checks = [...new Set([...Object.keys(words), ...verdict.findings.map(({ check }) => check)])].sort();
  return h("ul.demands", checks.map((check) => h("li", name(check), words[check] && prose(words[check]))));
}

function lastAnswer({ verdict, label }) {
  const agrees = label === verdict.outcome;
  return [
    h(".tags", `On the last one you said ${label}. ${agrees ? "So did the judge:" : "The judge said"}`, h("a", { href: verdictLink(verdict) }, badge(verdict))),
    verdict.outcome !== "pass" && h(".reason", prose(verdict.justification)),
  ];
}

export async function reviewView() {
  const [choices, { policies }, queue] = await Promise.all([get("filters"), get("policies"), get("review", currentScope())]);
  const [progress, stage, status] = [h("span.muted"), h(".review"), h(".stack", { role: "status" })];
  const note = noteField();
  const answers = []; // one for each case that was labelled or skipped
  let shown = null;
  let isBusy = false;

  const keys = {
    p: { words: "Should pass", tone: "pass", act: () => answer("pass") },
    f: { words: "Should fail", tone: "fail", act: () => answer("fail") },
    s: { words: "Skip", act: () => answer(null) },
    u: { words: "Undo", act: undo },
  };
  const buttons = Object.entries(keys).map(([key, { words, tone }]) =>
    h(tone ? `button.${tone}` : "button", { "aria-keyshortcuts": key, onclick: () => isDoubleTap() || press(key) },
      words, " ", h("kbd", { "aria-hidden": "true" }, key.toUpperCase())));

  async function answer(label) {
    if (!shown) return;
    if (label) await post(`verdicts/${shown.id}/label`, { label, note: note.value });
    answers.push({ verdict: shown, label, note: note.value });
    note.value = "";
    await showNext();
  }

  async function undo() {
    const last = answers.at(-1);
    if (!last) return;
    if (last.label) await post(`verdicts/${last.verdict.id}/label`, { label: null });
    answers.pop();
    note.value = last.note;
    await showNext();
  }

  // A key that comes before the next case is in view is dropped, since nobody has read that case.
  async function press(key) {
    if (isBusy) return;
    isBusy = stage.ariaBusy = true;
    await keys[key].act().catch((error) => status.replaceChildren(problem(error)));
    isBusy = stage.ariaBusy = false;
    scrollTo(0, 0);
  }

  async function showNext() {
    const id = queue.ids[answers.length];
    const given = answers.filter(({ label }) => label).length;
    const last = answers.at(-1);
    shown = null;
    shown = id && (await get(`verdicts/${id}`));
    progress.textContent = `${count(queue.labelled + given)} labelled · ${count(queue.ids.length - answers.length)} left in this round`;
    status.replaceChildren(h(".stack", last?.label && lastAnswer(last)));
    stage.dataset.id = id ?? "";
    stage.replaceChildren(shown
      ? h(".case", h(".stack", caseParts({ ...shown, findings: [], marks: [], asides: [] })), h(".aside", card("It must meet", demands(shown, policies))))
      : finished(queue.unlabelled - given));
  }

  function onkeydown(event) {
    if (!stage.isConnected) return;
    if (event.target === note && ["Enter", "Escape"].includes(event.key) && !event.isComposing) return note.blur();
    if (event.target.matches("input, select, textarea") || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
    // Under a layout with no Latin letters, the key's place on the keyboard counts.
    const key = (/^[a-z]$/i.test(event.key) ? event.key : event.code.replace("Key", "")).toLowerCase();
    if (key === "n") {
      event.preventDefault();
      note.focus();
    } else if (Object.hasOwn(keys, key)) {
      press(key);
    }
  }

  await showNext();
  note.placeholder = "Why? Optional (N, then Enter)";
  addEventListener("keydown", onkeydown);
  addEventListener("hashchange", () => removeEventListener("keydown", onkeydown), { once: true });
  return h(".stack",
    h(".heading.start", h("h1", "Review"), queue.policy && name(queue.policy), progress),
    scopeBar(choices.policies),
    stage,
    queue.ids.length > 0 && h(".card.answer", status, note, h(".buttons", buttons)));
}

function finished(unlabelled) {
  const again = h("a", { href: link("review"), onclick: () => location.reload() }, "Start another round");
  return h(".card", unlabelled > 0
    ? empty("This round is done. ", again, ", or run ", h("code", "remand calibrate"), " on the log.")
    : empty("Nothing here is left to label. ", h("code", "remand calibrate"), " reads the labels from the log."));
}
