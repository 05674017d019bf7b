// Outcomes, scores, latency and cost over time, and the checks that fail most.

import { link } from "./address.js";
import { get } from "./api.js";
import { chart } from "./charts.js";
import { card, empty, h, name, tile, when } from "./dom.js";
import { howToSendTraffic } from "./empty.js";
import { ENDINGS, OUTCOMES, compact, count, duration, money, percent, plural } from "./format.js";
import { verdictRow } from "./rows.js";
import { SPANS, scopeBar, scopeWithTime } from "./scope.js";
import { direction } from "./text.js";

const HOUR = 3600;
const DAY = 24 * HOUR;
const CLOCK = { hour: "numeric", minute: "2-digit" };
const DATE = { month: "short", day: "numeric" };
const CHECKS_SHOWN = 20;
const FAILURES_SHOWN = 5;

const total = (figures) => figures.pass + figures.fail + figures.undecided;

async function statsFor(scope) {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  // The gateway may not know a new zone's name.
  const byOffset = () => get("stats", { ...scope, utc_offset: -new Date().getTimezoneOffset() / 60 });
  return get("stats", { ...scope, time_zone: zone }).catch(byOffset);
}

export async function overview() {
  const scope = scopeWithTime("day");
  const [choices, stats, failures] = await Promise.all([
    get("filters"),
    statsFor(scope),
    get("verdicts", { ...scope, outcome: "fail", limit: FAILURES_SHOWN }),
  ]);
  const listLink = (filters) => link("verdicts", { ...scope, ...filters });
  const [outcomeChart, ...otherCharts] = charts(stats);
  const figures = [
    tiles(stats, listLink),
    endings(stats.endings, listLink),
    h(".wide-narrow", outcomeChart, checks(stats.checks, listLink, link("causes", scope))),
    h(".quarters", otherCharts),
  ];
  return h(".stack",
    h(".heading", h("h1", "Overview")),
    scopeBar(choices.policies, "day"),
    total(stats) ? figures : [endings(stats.endings, listLink), nothingToShow(scope)],
    stats.pruned_before && h("p.muted", "These figures count verdicts from before ", when(stats.pruned_before), " that were pruned, and that no list shows."),
    choices.empty && (await howToSendTraffic()),
    failures.verdicts.length > 0 && h("section.card.flush",
      h("header", h("h2", "Latest failures"), h("a", { href: listLink({ outcome: "fail" }) }, "See all")),
      h(".rows", failures.verdicts.map((verdict) => verdictRow(verdict)))));
}

function nothingToShow({ span, end, policy, tag }) {
  const time = span && !end ? `the last ${SPANS[span].replace(/^1 /, "")}` : "that time";
  const filtered = policy || tag.length ? " match these filters" : "";
  const tryLink = h("a", { href: link("try") }, "Try a text");
  return h(".card", empty(`No verdicts in ${time}${filtered}. `, tryLink, ", or choose a longer time."));
}

function tiles(stats, listLink) {
  const all = total(stats);
  const meanScore = stats.mean_score == null ? "none has a score" : `mean score ${Math.round(stats.mean_score)}`;
  const outcomeTile = ([outcome, title]) => {
    const key = h(`span.key.${outcome}`, title);
    return tile(key, percent(stats[outcome], all), plural(stats[outcome], "verdict"), listLink({ outcome }));
  };
  return h(".tiles",
    tile(h("span", "Verdicts"), count(all), meanScore, listLink({ outcome: "any" })),
    Object.entries(OUTCOMES).map(outcomeTile),
    tile(h("span", "Median latency"), duration(stats.median_seconds), `95% within ${duration(stats.p95_seconds)}`),
    tile(h("span", "Judging cost"), ...cost(stats)));
}

function cost(stats) {
  if (!stats.unpriced) return [money(stats.cost_usd), `${money((1000 * stats.cost_usd) / total(stats))} per 1,000`];
  const known = stats.cost_usd == null ? "unknown" : `≥ ${money(stats.cost_usd)}`;
  return [known, `${count(stats.unpriced)} of unknown price`];
}

// A reply that was retried has several verdicts, and one ending.
function endings(counts, listLink) {
  const replies = Object.values(counts).reduce((sum, each) => sum + each);
  const item = ([ending, title]) =>
    h("a", { href: listLink({ ending }) }, h("b", count(counts[ending])), ` ${title.toLowerCase()}`);
  const items = Object.entries(ENDINGS).filter(([ending]) => counts[ending]).map(item);
  return replies > 0 && h(".card.endings", h("h2", "How requests ended"), items);
}

function charts({ series: points, step, deciles }) {
  const written = (point, style) => new Date(point.time * 1000).toLocaleString([], style);
  const coversDays = points.length * step > 2 * DAY;
  const tickStyle = coversDays ? DATE : { ...(step === HOUR && { weekday: "short" }), ...CLOCK };
  const tick = (share) => written(points[Math.round(share * (points.length - 1))], tickStyle);
  const overTime = {
    points,
    ticks: [0, 1].map(tick),
    label: (point) => written(point, step < DAY ? { ...DATE, ...CLOCK } : DATE),
  };
  const line = (key, title, tone = "accent") => ({ key, name: title, tone });
  const outcomes = ["fail", "undecided", "pass"].map((key) => line(key, OUTCOMES[key], key));
  const latencies = [line("median_seconds", "Median"), line("p95_seconds", "95%", "soft")];
  const isUnpriced = points.every((point) => !point.cost_usd) && points.some((point) => point.unpriced);
  return [
    chart({
      ...overTime,
      title: "Outcomes",
      series: outcomes,
      format: count,
      axis: compact,
      ticks: [0, 0.5, 1].map(tick),
    }),
    chart({
      ...overTime,
      title: "Mean score",
      series: [line("mean_score", "Mean")],
      format: (score) => count(Math.round(score)),
      asLines: true,
      top: 100,
    }),
    chart({
      title: "Spread of scores",
      points: deciles.map((verdicts) => ({ verdicts })),
      series: [line("verdicts", "Verdicts")],
      format: count,
      axis: compact,
      ticks: ["0", "50", "100"],
      label: (_, index) => `Scores ${10 * index} to ${index === 9 ? 100 : 10 * index + 9}`,
    }),
    chart({ ...overTime, title: "Latency", series: latencies, format: duration, asLines: true, least: 0.001 }),
    isUnpriced
      ? card("Cost", empty("The judge's price is unknown."))
      : chart({ ...overTime, title: "Cost", series: [line("cost_usd", "Cost")], format: money, least: 0.0001 }),
  ];
}

// A check's number is the length of the list that it opens: the verdicts in which it failed or was undecided.
function checks(all, listLink, causesLink) {
  const faults = (check) => check.fail + check.undecided;
  const faulty = all.filter(faults).slice(0, CHECKS_SHOWN);
  const most = Math.max(...faulty.map(faults));

  function bar(check) {
    const share = (outcome) => h(`i.${outcome}`, { style: { width: `${(100 * check[outcome]) / most}%` } });
    return h("a.check", { href: listLink({ check: check.check, wording: check.wording }), title: check.criterion },
      name(check.check),
      h("span", h("b", count(faults(check))), h("small", percent(faults(check), total(check)))),
      check.criterion && h(".words", direction(check.criterion), check.criterion),
      h(".meter", share("fail"), share("undecided")),
      check.undecided > 0 && h(".words", `${count(check.fail)} failed, ${count(check.undecided)} undecided`));
  }

  return h("section.card",
    h("header", h("h2", "Checks that pass least"), faulty.some(({ fail }) => fail) && h("a", { href: causesLink }, "By cause")),
    faulty.length ? h(".checks", faulty.map(bar)) : empty("Every check passed."));
}
