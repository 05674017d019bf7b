// Numbers, and the words for what the API calls by its own names.

export const OUTCOMES = { pass: "Passed", fail: "Failed", undecided: "Undecided" };
export const ENDINGS = {
  passed: "Passed",
  repaired: "Repaired",
  allowed: "Allowed",
  blocked: "Blocked",
  outage: "Blocked by an outage",
  waiting: "Waiting for approval",
  error: "Ended by an error",
  cancelled: "Cancelled",
};
const ACTIONS = {
  retry: "retried",
  redact: "redacted",
  recheck: "rechecked",
  fallback: "fell back",
  allow: "allowed",
  approve: "asked for approval",
  rewind: "rewound",
  restart: "restarted",
  reject: "rejected",
  watch: "only watched",
  filter: "filtered out",
};

// What the guard did about a verdict, or "" if it did nothing.
export function actionTaken({ action, approved, approver }) {
  const done = ACTIONS[action] ?? action ?? "";
  if (approved == null) return done;
  const answer = `${approved ? "approved" : "refused"}${approver ? ` by ${approver}` : ""}`;
  return done && action !== "approve" ? `${answer}, then ${done}` : answer;
}

export const count = (n) => n.toLocaleString("en");
export const compact = (n) => n.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export function percent(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  if (part && share < 0.1) return "<0.1%";
  if (part < whole && share > 99.9) return ">99.9%";
  return `${Number(share.toFixed(1))}%`;
}

export function duration(seconds) {
  if (seconds == null) return "–";
  return seconds >= 0.995 ? `${Number(seconds.toPrecision(2))} s` : `${Number((seconds * 1000).toPrecision(2))} ms`;
}

export function money(dollars) {
  if (dollars == null) return "price unknown";
  const cents = { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  const digits = dollars < 0.1 ? { maximumSignificantDigits: 2 } : cents;
  return `$${dollars.toLocaleString("en", digits)}`;
}

export function totalCost(verdicts) {
  const costs = verdicts.map(({ usage }) => usage.cost_usd);
  return money(costs.includes(null) ? null : costs.reduce((sum, cost) => sum + cost, 0));
}
