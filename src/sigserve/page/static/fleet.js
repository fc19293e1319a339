// Every model and version, with its state, its engine and its traffic.

import { addressOf } from "./address.js";
import { badge, button, count, fill, html, prose, quiet, row, svg, waiting } from "./dom.js";
import { answering, roleBadges, rolloutCards } from "./rollout.js";
import { duration, traffic } from "./traffic.js";

const STATES = {
  AVAILABLE: ["Available", "good"],
  START: ["Waiting", "accent"],
  LOADING: ["Loading", "accent"],
  UNLOADING: ["Unloading", "plain"],
  END: ["Unloaded", "plain"],
  NOT_LOADED: ["Not loaded", "plain"],
  GONE: ["Not on this server", "warn"],
};
const ENGINES = { tensorflow: "TensorFlow", litert: "LiteRT", onnxruntime: "ONNX Runtime" };

const isAvailable = ({ state }) => state === "AVAILABLE";
const hasFailed = ({ versions }) => !versions.length || versions.some((version) => version.reason && !isAvailable(version));
/** The version that answers a request which names none; failing that, the newest. */
const leading = (model) => answering(model) ?? model.versions.find(isAvailable) ?? model.versions[0];

const FILTERS = {
  "All states": () => true,
  Available: (model) => model.versions.some(isAvailable),
  Failed: hasFailed,
  Loading: (model) => model.versions.some(({ state }) => state === "START" || state === "LOADING"),
};
// What each column sorts by. By state, the worst comes first: failed, then failed with an earlier version serving.
const SORT_KEYS = {
  Model: (model) => model.name,
  Version: (model) => leading(model)?.version ?? -1,
  State: (model) => (hasFailed(model) ? 0 : 2) + Number(FILTERS.Available(model)),
  Engine: (model) => engineText(leading(model)?.engine) ?? "",
  "Requests/s": (model) => traffic(model.name).rate,
  "Mean latency": (model) => traffic(model.name).latency ?? -1,
  Answered: (model) => model.answered,
  Failed: (model) => model.failed,
};
const COLUMNS = Object.keys(SORT_KEYS);
const FIRST_NUMBER = COLUMNS.indexOf("Requests/s");
const collator = new Intl.Collator("en", { numeric: true });
// These outlast a visit to a model.
const listOptions = { text: "", state: "All states", column: "Model", isDescending: false };

export function stateBadge({ state, reason, in_memory }) {
  if (state === "AVAILABLE" && in_memory === false) return badge("Available on demand", "good");
  if (reason && state !== "AVAILABLE") return badge(state === "END" ? "Failed" : "Failed; will retry", "bad");
  return badge(...(STATES[state] ?? [state[0] + state.slice(1).toLowerCase().replaceAll("_", " ")]));
}

export function engineText(engine) {
  const place = engine?.device_name ? ` on ${engine.device_name}` : "";
  const name = engine && (ENGINES[engine.name] ?? engine.name) + place;
  return engine?.speed_up > 1.005 ? `${name} · ${Number(engine.speed_up.toPrecision(3))}× as fast` : name;
}

/** The list has room for one signature. The model's own view has them all. */
function whyNotJoined(version) {
  const usual = version?.joining?.serving_default ?? Object.values(version?.joining ?? {})[0];
  return usual?.joined === false && `Requests are not joined. ${usual.reason}`;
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
function update(line, model, version) {
  const why = (text) => text && html("p", { class: "why", title: text.replaceAll("`", "") }, prose(text.replace(/^.* cannot be used:\n/, "")));
  const contents = [
    version?.version,
    version ? [stateBadge(version), roleBadges(model, version), why(version.reason), version.notes?.map(why)] : [badge("No versions found", "warn"), why(model.reason)],
    [engineText(version?.engine), why(version?.engine?.note), why(whyNotJoined(version))],
    ...(version === leading(model) ? trafficCells(model) : [[], [], [], []]),
  ];
  contents.forEach((content, index) => {
    const [cell, fresh] = [line.cells[index + 1], html("td", null, content)];
    if (cell.textContent !== fresh.textContent || fresh.querySelector("svg") || cell.querySelector("svg")) fill(cell, [...fresh.childNodes]);
  });
}

function wantedModels(models) {
  const key = SORT_KEYS[listOptions.column];
  const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b);
  return models
    .filter((model) => model.name.toLowerCase().includes(listOptions.text.trim().toLowerCase()) && FILTERS[listOptions.state](model))
    .toSorted((a, b) => compare(key(a), key(b)) * (listOptions.isDescending ? -1 : 1));
}

export function fleetView() {
  const body = html("tbody");
  const tally = quiet();
  const lines = new Map();
  const states = html("select", { class: "end", "aria-label": "Filter by state", onchange: () => changeOptions({ state: states.value }) },
    Object.keys(FILTERS).map((title) => html("option", { selected: title === listOptions.state }, title)));
  const filter = html("input", { type: "search", value: listOptions.text, placeholder: "Filter by name", "aria-label": "Filter by name", oninput: () => changeOptions({ text: filter.value }) });
  const headings = COLUMNS.map((column, index) => {
    const isNumber = index >= FIRST_NUMBER;
    const sort = () => changeOptions({ column, isDescending: column === listOptions.column ? !listOptions.isDescending : isNumber });
    return html("th", { class: isNumber && "number" }, button(column, sort, { class: null, title: "Sort by this" }));
  });
  const holder = html("div", { class: "card fleet" }, waiting("Asking the server…"));
  const list = html("table", null, html("thead", null, html("tr", null, headings)), body);
  const [refused, rollouts] = [html("p", { class: "problem", role: "alert" }), rolloutCards()];
  let last, lastRefusal;

  function changeOptions(changes) {
    Object.assign(listOptions, changes);
    if (last) refresh(last, lastRefusal);
  }

  function refresh(models, refusal) {
    [last, lastRefusal] = [models, refusal];
    const complaint = refusal ? `The configuration from ${refusal.source} was refused at ${refusal.time}: ${refusal.error}` : "";
    if (refused.textContent !== complaint) fill(refused, complaint);
    rollouts.refresh(wantedModels(models).filter(({ rollout }) => rollout?.state !== "waiting"));
    const wanted = wantedModels(models).flatMap((model) =>
      (model.versions.length ? model.versions : [undefined]).map((version) => {
        const key = `${model.name}/${version?.version}`;
        if (!lines.has(key)) lines.set(key, newRow(model, version));
        update(lines.get(key), model, version);
        return lines.get(key);
      }),
    );
    if (wanted.length !== body.rows.length || wanted.some((line, index) => body.rows[index] !== line)) {
      const focused = document.activeElement; // moving a row takes the focus from its link
      fill(body, wanted);
      if (body.contains(focused)) focused.focus({ preventScroll: true });
    }
    const direction = listOptions.isDescending ? "descending" : "ascending";
    headings.forEach((heading, index) => (heading.ariaSort = COLUMNS[index] === listOptions.column ? direction : null));
    if (!wanted.length) fill(holder, waiting(models.length ? "No model matches the filters." : "This server has no models."));
    else if (!list.isConnected) fill(holder, list);
    const failed = models.filter(hasFailed).length;
    fill(tally, `${models.filter(FILTERS.Available).length} of ${count(models.length, "model")} available`, failed > 0 && `, ${failed} with a failure`);
  }

  return { element: [row(html("h1", null, "Models"), tally, states, filter), refused, holder, rollouts.element], refresh };
}
