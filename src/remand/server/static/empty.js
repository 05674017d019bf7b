// What an empty log shows: commands that send this gateway, or this log, a first verdict.

import { get, token } from "./api.js";
import { card, h } from "./dom.js";

const forShell = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

function throughGateway(policies) {
  const hasDefault = policies.some(({ name }) => name === "default");
  const lines = [
    `curl ${forShell(new URL("v1/check", location.href).href)}`,
    token.get() && '-H "Authorization: Bearer $REMAND_TOKEN"',
    !hasDefault && `-H ${forShell(`x-remand-policy: ${policies[0].name}`)}`,
    `-H 'Content-Type: application/json' -d '{"output": "Hello"}'`,
  ];
  return h(".stack",
    h("p", "Through this gateway: post to /v1/check, or start it with --upstream and point your client at it.",
      token.get() && " Set REMAND_TOKEN to the token that you signed in with."),
    h("pre", lines.filter(Boolean).join(" \\\n  ")));
}

function fromPython(database) {
  const url = database.replace(/^([^:]+:\/\/[^:@/]*):\*\*\*@/, "$1@");
  const code = `from remand import Guard, NoPII\n\nGuard(NoPII(), record=${JSON.stringify(url)}).check("Hello")`;
  return h(".stack", h("p", "From Python: give a guard the URL of this log.", url !== database && " Set PGPASSWORD first."), h("pre", code));
}

export async function howToSendTraffic() {
  const [{ policies }, { database }] = await Promise.all([get("policies"), get("status")]);
  return card("The log is empty. Send it a first verdict.",
    h(".halves", policies.length > 0 && throughGateway(policies), fromPython(database)));
}
