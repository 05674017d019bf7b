// What is wrong with the gateway, above every page.

import { get } from "./api.js";
import { h, name, when } from "./dom.js";
import { verdictLink } from "./rows.js";

function failingJudge({ policy, judge, cause, reason, verdict, time }) {
  const fault = cause === "config" ? "refuses our requests" : "does not answer";
  return [
    h("b", "The judge ", name(judge), ` ${fault}`), ", so the verdicts that need it are undecided",
    policy && [" under the policy ", name(policy)], ". ", h("bdi", reason), " · ",
    h("a", { href: verdictLink({ id: verdict }) }, "The latest, at ", when(time)),
  ];
}

// Whoever may not read the status has a page that says so itself.
export async function banners() {
  const status = await get("status").catch(() => null);
  if (!status) return [];
  const faults = [
    status.log && [h("b", "The verdict log is down. "), status.log],
    status.folder && [h("b", "The folder of policies can't be read, so they stay as they were. "), status.folder],
    ...Object.entries(status.policies).map(([policy, error]) => [h("b", "The latest file of the policy ", name(policy), " is not in force. "), error]),
    ...status.judges.map(failingJudge),
  ];
  return faults.filter(Boolean).map((fault) => h("p.problem", fault));
}
