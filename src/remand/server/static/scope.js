// The filters that every page shares: policy, tags and time.

import { currentScope, link, linkHere } from "./address.js";
import { h, select } from "./dom.js";

export const SPANS = { hour: "1 hour", day: "24 hours", week: "7 days", month: "30 days", quarter: "90 days" };

// It is shown from its beginning. Its tenant is named, since two may use the same id.
export function conversationLink(tags) {
  const tag = tags.tenant == null ? [] : [`tenant:${tags.tenant}`];
  const whole = { tag, policy: null, span: null, start: null, end: null };
  return link(`conversations/${encodeURIComponent(tags.conversation)}`, whole);
}

// A verdict's tags, each leading to the verdicts that share it.
export function tagLinks(tags) {
  return h(".tags", Object.entries(tags).map(([key, value]) => {
    const href = key === "conversation" ? conversationLink(tags) : link("verdicts", { tag: [`${key}:${value}`] });
    return h("a.tag", { href }, h("bdi", `${key}:${value}`));
  }));
}

function policyChoice(policies, chosen) {
  const names = [...new Set([...policies, chosen])].filter(Boolean);
  const onchange = (event) => (location.hash = linkHere({ policy: event.target.value }));
  return names.length > 0 && select({ onchange }, "Any policy", names.map((each) => [each, each]), chosen);
}

function tagChoice(chosen) {
  const field = h("input", {
    name: "tag",
    required: true,
    pattern: "[^:]+:.*",
    title: "key:value, such as tenant:acme",
    placeholder: "tag:value",
    "aria-label": "Tag",
    autocapitalize: "none",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    const typed = field.value.trim().replace(/\s*:\s*/, ":");
    location.hash = linkHere({ tag: [...new Set([...chosen, typed])] });
    field.value = "";
  };
  const removable = (tag) => {
    const href = linkHere({ tag: chosen.filter((other) => other !== tag) });
    return h("a.tag.accent.chosen", { href, "aria-label": `Remove ${tag}` }, h("bdi", tag), " ×");
  };
  return [h("form", { onsubmit }, field), chosen.map(removable)];
}

function timeChoice({ span, start, end }, defaultSpan) {
  const isCustom = Boolean(start || end);
  const chosen = isCustom ? null : span || defaultSpan || "";
  const choices = Object.entries(defaultSpan ? SPANS : { "": "Any time", ...SPANS }).map(([key, text]) =>
    h("a", { href: linkHere({ span: key, start: null, end: null }), "aria-current": key === chosen && "true" }, text));
  const written = (iso) => new Date(iso).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const range = [start && `from ${written(start)}`, end && `until ${written(end)}`].filter(Boolean).join(" ");
  return [isCustom && h("span.tag.accent.chosen", range), h(".segments", choices)];
}

// A page with a `defaultSpan` always shows a limited time.
export function scopeBar(policies, defaultSpan) {
  const scope = currentScope();
  return h(".scope", { role: "group", "aria-label": "Filters" },
    policyChoice(policies, scope.policy),
    tagChoice(scope.tag),
    timeChoice(scope, defaultSpan));
}

export function scopeWithTime(defaultSpan) {
  const scope = currentScope();
  return scope.span || scope.start ? scope : { ...scope, span: defaultSpan };
}
