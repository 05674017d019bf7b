// The requests that share a `conversation` tag, as a timeline for each tenant that uses that id.

import { currentScope } from "./address.js";
import { get } from "./api.js";
import { empty, h, problem } from "./dom.js";
import { plural, totalCost } from "./format.js";
import { scopeBar, tagLinks } from "./scope.js";
import { requestsOf, timeline } from "./timeline.js";

const PAGE = 200;

function ofOneTenant(verdicts, areSeveral) {
  const requests = requestsOf(verdicts);
  const { conversation, ...shared } = sharedTags(verdicts);
  const [from, to] = [verdicts[0].number, verdicts.at(-1).number];
  const isWhole = requests.length === to;
  const turns = isWhole ? plural(to, "turn") : `${plural(requests.length, "turn")}, from ${from} to ${to}`;
  const judged = verdicts.filter(({ outcome }) => outcome !== "unjudged");
  return h("section.stack",
    areSeveral && h("h2", shared.tenant == null ? "With no tenant" : ["Tenant ", h("bdi", shared.tenant)]),
    h(".heading.start", h("span.muted", [turns, plural(judged.length, "verdict"), totalCost(verdicts)].join(" · ")), tagLinks(shared)),
    timeline(requests, ({ number }) => number, { marksFirstWrong: isWhole }));
}

export async function conversationView(id) {
  const fetchPage = (before) => get(`conversations/${id}`, { ...currentScope(), before, limit: PAGE });
  const [choices, latest] = await Promise.all([get("filters"), fetchPage()]);
  const body = h(".stack");
  let verdicts = [];

  function addEarlier({ verdicts: earlier, next, cut }) {
    verdicts = [...earlier, ...verdicts];
    if (!verdicts.length) return body.replaceChildren(h(".card", empty("No verdict of this conversation matches.")));
    const tenants = [...Map.groupBy(verdicts, ({ tags }) => tags.tenant).values()];
    body.replaceChildren(
      cut ? h("p.muted", "This conversation is too long to read whole, so turns are counted from its latest 10,000 verdicts.") : "",
      next ? h("button", { onclick: (event) => showEarlier(event.target, next) }, "Show earlier") : "",
      ...tenants.map((own) => ofOneTenant(own, tenants.length > 1)));
  }

  async function showEarlier(button, before) {
    button.disabled = true;
    await fetchPage(before).then(addEarlier, (error) => button.replaceWith(problem(error)));
  }

  addEarlier(latest);
  return h(".stack", h("h1", "Conversation ", h("bdi", latest.id)), scopeBar(choices.policies), body);
}

function sharedTags(verdicts) {
  const isShared = ([key, value]) => verdicts.every(({ tags }) => tags[key] === value);
  return Object.fromEntries(Object.entries(verdicts[0].tags).filter(isShared));
}
