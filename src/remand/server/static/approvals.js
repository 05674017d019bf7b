// The calls that wait for a person, each with its reason and the conversation before it.

import { get, post } from "./api.js";
import { empty, h, name, problem, when } from "./dom.js";
import { message, prose, toolCall } from "./text.js";

const REFRESH_MS = 5000;
const APPROVER = "remand-approver";
// These would hide a part of the call, or show its characters in another order than they run in.
const INVISIBLE = /[\p{Cf}\p{Zl}\p{Zp}]|[^\P{Cc}\n\t]/gu;

const spelledOut = (text) => text.replace(INVISIBLE, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);

function title({ kind, tool }) {
  if (kind === "call") return ["Call of ", name(spelledOut(tool))];
  return kind === "input" ? "A user's message" : "A reply";
}

function restOfTurn({ turn, position }) {
  const others = turn.filter((_, index) => index !== position);
  if (!others.length) return null;
  const summary = position == null ? "The calls beside it" : `It is call ${position + 1} of ${turn.length}. The others`;
  return h("details", h("summary", summary), h(".stack", others.map(toolCall)));
}

function buttons(approval, approver) {
  const outcome = h("", { "aria-live": "polite" });
  const row = h(".tags",
    h("button.primary", { onclick: () => answer(true) }, "Approve"),
    h("button", { onclick: () => answer(false) }, "Decline"));
  const setBusy = (isBusy) => row.querySelectorAll("button").forEach((button) => (button.disabled = isBusy));

  async function answer(approved) {
    approver.value = approver.value.trim();
    if (!approver.reportValidity()) return;
    const by = approver.value;
    localStorage.setItem(APPROVER, by);
    setBusy(true);
    try {
      await post(`approvals/${approval.id}`, { approved, by });
      row.remove();
      outcome.replaceChildren(h(`span.badge.${approved ? "pass" : "fail"}`, approved ? "Approved by " : "Declined by ", by));
    } catch (error) {
      outcome.replaceChildren(problem(error));
      setBusy(false);
    }
  }

  return [row, outcome];
}

function approvalCard(approval, approver) {
  const { kind, text, reason, checks, conversation, policy_name: policy, tags } = approval;
  const labels = [policy, ...Object.entries(tags).map(([key, value]) => `${key}: ${value}`)].filter(Boolean);
  return h("section.card.approval",
    h("header", h("h2", title(approval)), h("small", "asked ", when(approval.time), " · expires ", when(approval.expires))),
    h(".stack",
      kind === "call" ? h(".call", h("pre", { dir: "ltr" }, spelledOut(text))) : h(".message", prose(text)),
      h(".tags", checks.map((check) => h("bdi.tag.fail", check)), labels.map((label) => h("bdi.tag", label))),
      h(".reason", prose(reason)),
      restOfTurn(approval),
      conversation.length > 0 &&
        h("details", { open: conversation.length <= 6 },
          h("summary", "The conversation before it"),
          h(".stack", conversation.map(message))),
      buttons(approval, approver)));
}

export async function approvalsView() {
  const value = localStorage.getItem(APPROVER);
  const approver = h("input", { required: true, maxlength: 200, autocomplete: "name", value });
  const [count, list, nothing] = [h("small"), h(".stack"), h(".card", empty("Nothing waits for approval."))];
  const listed = new Set();

  // Cards are only ever added at the end, so that none slides under a finger that meant another.
  async function refresh() {
    const { approvals, total } = await get("approvals");
    for (const approval of approvals.filter(({ id }) => !listed.has(id))) {
      listed.add(approval.id);
      list.append(approvalCard(approval, approver));
    }
    count.textContent = total ? `${total.toLocaleString("en")} waiting` : "";
    nothing.hidden = listed.size > 0;
  }

  await refresh();
  const timer = setInterval(() => {
    if (!list.isConnected) clearInterval(timer);
    else if (!document.hidden) refresh().catch((error) => (count.textContent = error.message));
  }, REFRESH_MS);
  return h(".stack", h(".heading", h("h1", "Approvals ", count), h("label", "Your name", approver)), nothing, list);
}
