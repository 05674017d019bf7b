// Building elements. Nothing here parses HTML, so judged text stays text.

function fill(element, { style = {}, ...attributes }, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  Object.assign(element.style, style);
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

// h("a.button.wide", {href}, "text", child, ...). The attributes may be left out; falsy children are skipped.
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  return fill(element, attributes, rest);
}

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const card = (title, ...content) => h("section.card", h("header", h("h2", title)), content);
export const empty = (...words) => h("p.empty", words);
export const problem = (error) => h("p.problem", { role: "alert" }, error.message);
export const name = (text) => h("bdi.name", text);

export function badge({ outcome, score, ending }) {
  if (outcome === "unjudged") return h("span.tag", ending ? "not judged" : "not checked");
  return h(`span.badge.${outcome}`, outcome, score != null && h("b", ` ${score}`));
}

export function tile(title, value, note, href) {
  return h(href ? "a.card.tile" : ".card.tile", { href }, title, h("b", value), h("small", note));
}

// `options` are [value, text] pairs, and the empty value reads as `label`.
export function select(attributes, label, options, chosen) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return h("select", { "aria-label": label, ...attributes }, option(["", label]), options.map(option));
}

export function when(iso) {
  const time = new Date(iso);
  const now = new Date();
  const style = { hour: "2-digit", minute: "2-digit" };
  if (time.toDateString() !== now.toDateString()) Object.assign(style, { month: "short", day: "numeric" });
  if (time.getFullYear() !== now.getFullYear()) style.year = "numeric";
  return h("time", { datetime: iso, title: time.toLocaleString() }, time.toLocaleString([], style));
}
