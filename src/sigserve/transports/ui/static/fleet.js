// Every model and version, with its state, its engine and its traffic.

import { addressOf } from "./address.js";
import { badge, count, fill, html, quiet, row, svg, waiting } from "./dom.js";
import { duration, traffic } from "./traffic.js";

const STATES = {
  AVAILABLE: ["Available", "good"],
  START: ["Waiting", "accent"],
  LOADING: ["Loading", "accent"],
  UNLOADING: ["Unloading", "plain"],
  END: ["Unloaded", "plain"],
  RESTING: ["Not loaded", "plain"],
};
const ENGINES = { tensorflow: "TensorFlow", litert: "LiteRT", onnxruntime: "ONNX Runtime", "tensorflow-frozen": "TensorFlow, frozen" };
const COLUMNS = ["Model", "Version", "State", "Engine", "Requests/s", "Mean latency", "Answered", "Failed"];
const FIRST_NUMBER = COLUMNS.indexOf("Requests/s");

export function stateBadge({ state, reason, in_memory }) {
  if (state === "AVAILABLE" && in_memory === false) return badge("Available on demand", "good");
  if (reason && state !== "AVAILABLE") return badge(state === "END" ? "Failed" : "Failed; will retry", "bad");
  return badge(...(STATES[state] ?? [state[0] + state.slice(1).toLowerCase().replaceAll("_", " ")]));
}

export function engineText(engine) {
  const name = engine && (ENGINES[engine.name] ?? engine.name);
  return engine?.speed_up > 1.005 ? `${name} · ${Number(engine.speed_up.toPrecision(3))}× as fast` : name;
}

function sparkline(history) {
  const highest = Math.max(...history);
  const points = history.map((rate, index) => `${80 - 2 * (history.length - 1 - index)},${19 - (17 * rate) / highest}`);
  return highest > 0 && svg("svg", { class: "spark", width: 80, height: 20, "aria-hidden": "true" }, svg("polyline", { points: points.join(" ") }));
}

function trafficCells(model) {
  const { rate, latency, history } = traffic(model.name);
  return [
    [sparkline(history), html("span", { class: "rate" }, rate.toLocaleString("en", { maximumFractionDigits: rate < 100 ? 1 : 0 }))],
    latency === null ? quiet("–") : duration(latency),
    model.answered.toLocaleString("en"),
    model.failed ? badge(model.failed.toLocaleString("en"), "bad") : "0",
  ];
}

function newRow(model, version) {
  const cells = COLUMNS.map((label, index) =>
    html("td", { class: index >= FIRST_NUMBER ? "number" : label.toLowerCase(), "data-label": index > 0 && label !== "State" && label }),
  );
  fill(cells[0], version ? html("a", { href: addressOf({ name: model.name, ...version }) }, model.name) : model.name);
  return html("tr", null, cells);
}

/** The link stays as it is, so that it keeps the keyboard's focus. */
function update(line, model, version, isFirst) {
  const why = (text) => text && html("p", { class: "why", title: text }, text.replace(/^.* cannot be used:\n/, ""));
  const contents = [
    version?.version,
    version ? [stateBadge(version), why(version.reason), version.notes?.map(why)] : [badge("No versions found", "warn"), why(model.reason)],
    [engineText(version?.engine), why(version?.engine?.note)],
    ...(isFirst ? trafficCells(model) : [[], [], [], []]),
  ];
  contents.forEach((content, index) => {
    const [cell, fresh] = [line.cells[index + 1], html("td", null, content)];
    if (cell.textContent !== fresh.textContent || fresh.querySelector("svg") || cell.querySelector("svg")) fill(cell, [...fresh.childNodes]);
  });
}

export function fleetView() {
  const [body, tally, lines] = [html("tbody"), quiet(), new Map()];
  const filter = html("input", { type: "search", class: "end", placeholder: "Filter by name", "aria-label": "Filter by name", oninput: () => refresh(last) });
  const headings = COLUMNS.map((text, index) => html("th", { class: index >= FIRST_NUMBER && "number" }, text));
  const holder = html("div", { class: "card fleet" }, waiting("Asking the server…"));
  const list = html("table", null, html("thead", null, html("tr", null, headings)), body);
  let last = [];

  function refresh(models) {
    last = models;
    const wanted = models
      .filter((model) => model.name.toLowerCase().includes(filter.value.trim().toLowerCase()))
      .flatMap((model) =>
        (model.versions.length ? model.versions : [null]).map((version, index) => {
          const key = `${model.name}/${version?.version}`;
          if (!lines.has(key)) lines.set(key, newRow(model, version));
          update(lines.get(key), model, version, index === 0);
          return lines.get(key);
        }),
      );
    if (wanted.length !== body.rows.length || wanted.some((line, index) => body.rows[index] !== line)) fill(body, wanted);
    if (!wanted.length) fill(holder, waiting(models.length ? "No model has such a name." : "This server has no models."));
    else if (!list.isConnected) fill(holder, list);
    const available = models.filter((model) => model.versions.some(({ state }) => state === "AVAILABLE"));
    fill(tally, `${available.length} of ${count(models.length, "model")} available`);
  }

  return { element: [row(html("h1", null, "Models"), tally, filter), holder], refresh };
}
