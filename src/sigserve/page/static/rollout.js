// A rollout's report: how the new version answers real traffic, beside the old one.

import { badge, code, count, fill, hint, html, listing, prose, quiet, row, table } from "./dom.js";

const STATES = {
  running: ["Running", "accent"],
  loading: ["Loading", "accent"],
  held: ["Held", "warn"],
  waiting: ["Waiting for a new version", "plain"],
  promoted: ["Promoted", "good"],
  rolled_back: ["Rolled back", "bad"],
};
const SHARES = { differ: "Answers that differ", top_label: "Top label changed", top_k: "Top k changed", errors: "Errors of the new version" };

const number = (...content) => html("td", { class: "number" }, content);
const line = (title, ...cells) => html("tr", null, html("td", null, title), cells);
const whole = (value) => value.toLocaleString("en");
const milliseconds = (value) => number(value === null ? quiet("–") : `${value} ms`);

/** The version that a rollout has chosen for requests that name none. */
export const answering = ({ rollout, versions }) => versions.find(({ version }) => version === rollout?.answering);

/** A version's labels, and its part in a rollout. */
export function roleBadges({ rollout, labels }, { version }) {
  const roles = Object.entries(labels ?? {}).filter(([, labelled]) => labelled === version).map(([label]) => badge(label));
  if (rollout?.rejected.includes(version)) roles.push(badge("Rolled back", "bad"));
  else if (version === rollout?.new && version !== rollout.answering) roles.push(badge("On trial", "accent"));
  return roles.map((role) => html("span", { class: "role" }, role));
}

function numbered(headings, rows) {
  const element = table(headings, rows);
  [...element.tHead.rows[0].cells].slice(1).forEach((cell) => cell.classList.add("number"));
  return element;
}

function tables({ old, new: fresh, report }) {
  const shares = Object.entries(SHARES).map(([key, title]) => {
    const { count: found, of, share } = report[key];
    return line(title, number(share === null ? quiet("–") : `${(100 * share).toFixed(1)}%`), number(quiet(`${whole(found)} of ${whole(of)}`)));
  });
  const latencies = Object.entries({ old, new: fresh }).map(([side, version]) =>
    line(`${version} (${side})`, number(whole(report.answered[side])), milliseconds(report.latency[side].p50_ms), milliseconds(report.latency[side].p99_ms)));
  return [
    html("div", { class: "columns" }, numbered(["", "Share", "Requests"], shares), numbered(["Version", "Answered", "p50", "p99"], latencies)),
    report.dropped > 0 && hint(`${count(report.dropped, "shadow call")} dropped, to leave the processors to callers.`),
  ];
}

function examples({ report }) {
  const folded = (title, example) => {
    if (!example) return hint(title);
    const lines = Object.entries(example).map(([key, value]) => `${key}: ${JSON.stringify(value)}`);
    return html("details", null, html("summary", null, title), listing(lines.join("\n")));
  };
  const size = (difference) => (typeof difference === "number" ? Number(difference.toPrecision(4)) : difference);
  return [
    report.largest.map(({ output, difference, example }) =>
      folded(difference === null ? [code(output), " differs"] : ["Largest difference in ", code(output), `: ${size(difference)}`], example)),
    report.errors.example && folded("The latest error", report.errors.example),
    report.largest.some(({ example }) => !example) && hint("Examples are callers' data. Only the management API has them, until the server stops."),
  ];
}

function summary(name, rollout) {
  const { decision, report, state } = rollout;
  const versions = rollout.new === null ? `version ${rollout.old ?? "–"}` : `version ${rollout.old} → ${rollout.new}`;
  const decided = decision?.outcome === state && `${decision.time}, ${decision.by === "request" ? "on request." : `by the thresholds. ${decision.reason}`}`;
  return [
    row(html("h2", null, `Rollout of ${name}`), quiet(versions), badge(...STATES[state]), rollout.plan && code(rollout.plan)),
    [decided, ...rollout.notes, ...rollout.waiting_for].map((text) => text && hint(prose(text))),
    report && tables(rollout),
  ];
}

/** A card for each model that has a rollout. An example is left alone until it changes, so that it can be read. */
export function rolloutCards() {
  const element = html("div", { class: "stack rollouts" });
  const cards = new Map();

  function card({ name, rollout }) {
    if (!cards.has(name)) cards.set(name, html("section", { class: "card" }, html("div"), html("div")));
    const parts = [summary(name, rollout), rollout.report && examples(rollout)];
    parts.forEach((content, index) => {
      const [shown, fresh] = [cards.get(name).children[index], html("div", null, content)];
      if (shown.textContent !== fresh.textContent && !shown.querySelector("details[open]")) fill(shown, [...fresh.childNodes]);
    });
    return cards.get(name);
  }

  function refresh(models) {
    const wanted = models.filter(({ rollout }) => rollout?.state in STATES).map(card);
    if (wanted.length !== element.children.length || wanted.some((each, index) => element.children[index] !== each)) fill(element, wanted);
  }

  return { element, refresh };
}
