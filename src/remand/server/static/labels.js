// The buttons that label a verdict. A label is the outcome that the case deserved.

import { post } from "./api.js";
import { h, problem } from "./dom.js";

const MAX_NOTE = 1000;
const DOUBLE_TAP_MS = 500;
const DOUBLE_TAP_PIXELS = 30;

// The second tap of a double tap lands on whatever the first one brought under the finger.
let previousTap = null;
let isSecondTap = false;
addEventListener("click", (event) => {
  const byPointer = event.detail > 0;
  const isSoon = previousTap && event.timeStamp - previousTap.timeStamp < DOUBLE_TAP_MS;
  const distance = isSoon && Math.hypot(event.clientX - previousTap.clientX, event.clientY - previousTap.clientY);
  isSecondTap = event.detail > 1 || (byPointer && isSoon && distance < DOUBLE_TAP_PIXELS);
  previousTap = byPointer ? event : null;
}, { capture: true });

export const isDoubleTap = () => isSecondTap;

function options(outcome) {
  if (outcome === "undecided") return [["pass", "It should pass"], ["fail", "It should fail"]];
  return [[outcome, "The judge was right"], [outcome === "pass" ? "fail" : "pass", "The judge was wrong"]];
}

export const noteField = (value) =>
  h("input", { value, dir: "auto", maxlength: MAX_NOTE, placeholder: "Why? Optional", "aria-label": "Note", enterkeyhint: "done" });

// Pressing the chosen button again removes the label. A request with no verdict has nothing to label.
export function labelButtons({ id, outcome, label, note: savedNote, label_unused: whyUnused }) {
  if (outcome === "unjudged") return null;
  const status = h("small", { role: "status" });
  const buttons = options(outcome).map(([value, words]) => h("button", { value, onclick: () => choose(value) }, words));
  const note = noteField(savedNote);
  let saving = Promise.resolve();

  function show() {
    for (const button of buttons) button.ariaPressed = button.value === label;
    const stored = label ? `Labelled ${label}` : "Your answer is stored as a label";
    const use = whyUnused ? `for your own use only: ${whyUnused}` : "for remand eval, calibrate and learn";
    status.textContent = `${stored}, ${use}.`;
  }

  async function store(value) {
    try {
      ({ label } = await post(`verdicts/${id}/label`, { label: value, note: note.value }));
      show();
    } catch (error) {
      status.replaceChildren(problem(error));
    }
  }

  function save(value) {
    saving = saving.then(() => store(value)); // in the order of the clicks
  }

  function choose(value) {
    if (!isSecondTap) save(value === label ? null : value);
  }

  note.addEventListener("change", () => label && save(label));
  show();
  return h(".labels", h(".buttons", buttons), note, status);
}
