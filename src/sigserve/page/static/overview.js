// A model's signatures, findings and contents.

import { addressOf } from "./address.js";
import { badge, card, code, count, fill, hint, html, problem, prose, quiet, row, table, terms } from "./dom.js";
import { fixCard } from "./fixing.js";
import { recipeCard } from "./recipe.js";

const FORMATS = {
  saved_model: "SavedModel",
  session_bundle: "SessionBundle",
  frozen_graph: "Frozen graph",
  checkpoint: "Training checkpoint",
  hub_module: "TensorFlow 1 Hub module",
  tflite: "TensorFlow Lite",
  onnx: "ONNX model",
  bundle: "Bundle",
  keras: "Keras file",
  hugging_face: "Hugging Face model",
};
const VERDICTS = {
  serves: ["The stock tools take it as it is.", "good"],
  repairable: ["The stock tools reject it; sigserve repairs it.", "warn"],
  needs: ["It runs once you supply what is missing.", "bad"],
  lost: ["Nothing here can run it.", "bad"],
};
const TONES = { error: "bad", warning: "warn", note: "plain" };
const MOST_ROWS = 500;
const cell = (...content) => html("td", null, content);

function outcomeBadge(severity, repair) {
  if (repair === "guess") return badge("repaired by a guess", "guess");
  if (repair === "none") return severity === "error" && badge("cannot be repaired here", "bad");
  return severity !== "note" && badge("repaired", "good");
}

/** What blocks the model comes first, and notes come last. */
function rank({ severity, repair }) {
  if (severity === "note") return 3;
  if (severity === "error" && repair === "none") return 0;
  return repair === "auto" ? 2 : 1;
}

export function findingBlock({ rule, severity, cause, remedy, stock_error, repair, alternatives }) {
  const isOpen = severity === "error" && repair === "none";
  let tone = TONES[severity];
  if (repair === "guess") tone = "guess";
  else if (repair === "auto" && severity === "error") tone = "good";
  return html("article", { class: `finding ${tone}` },
    html("h3", null, rule, badge(severity, isOpen || severity === "warning" ? TONES[severity] : "plain"), outcomeBadge(severity, repair)),
    terms([
      ["Cause", prose(cause)],
      ["Stock error", stock_error && code(stock_error)],
      [repair === "none" ? "Remedy" : "Repair", remedy && prose(remedy)],
      ["Alternatives", alternatives.length > 0 && code(alternatives.join("\n"))],
    ]),
  );
}

function tensorRows(model, side, { key, type, shape, tensors, holds, features }) {
  const isDrawn = !["keras", "tflite", "onnx", "bundle"].includes(model.details.format);
  const link = (tensor) =>
    html("div", null, isDrawn ? html("a", { class: "mono", href: addressOf(model, "graph", { node: tensor.replace(/:\d+$/, "") }) }, tensor) : code(tensor));
  const kind = (text, size) => html("td", { class: "mono" }, `${text} ${size}`);
  return [
    html("tr", null, cell(quiet(side)), cell(html("strong", { class: "mono" }, key), " ", holds && badge(holds, "accent")), kind(type, shape), cell(tensors.map(link))),
    features.map((feature) =>
      html("tr", { class: "feature" }, cell(), cell(code(feature.name)), kind(feature.type, feature.shape), cell(quiet(feature.required ? "required" : "optional"))),
    ),
  ];
}

function signatureBlock(model, { key, method, broken, is_repaired, inputs, outputs }) {
  const isGuessed = model.details.findings.some(
    ({ repair, severity, signatures }) => repair === "guess" && severity !== "note" && (signatures.includes(key) || (!signatures.length && is_repaired)),
  );
  return html("article", { class: "signature" },
    row(
      html("h3", null, key),
      method && quiet(method),
      isGuessed ? badge("guessed", "guess") : is_repaired && badge("made or repaired by sigserve", "good"),
      broken ? badge("cannot run", "bad") : html("a", { class: "end", href: addressOf(model, "try", { signature: key }), "aria-label": `Try ${key}` }, "Try"),
    ),
    table(["Side", "Key", "Type", "Tensor"], [inputs.map((each) => tensorRows(model, "input", each)), outputs.map((each) => tensorRows(model, "output", each))]),
  );
}

function variablesCard(variables) {
  const values = variables.reduce((sum, { shape }) => sum + shape.reduce((product, size) => product * size, 1), 0);
  const holder = html("div", { class: "scrolls", tabindex: 0, role: "group", "aria-label": "Variables" });
  function list(text) {
    const found = variables.filter(({ name }) => name.toLowerCase().includes(text.toLowerCase()));
    const rows = found.slice(0, MOST_ROWS).map(({ name, dtype, shape }) =>
      html("tr", null, cell(code(name)), html("td", { class: "mono number quiet" }, `${dtype} (${shape.join(", ")})`)),
    );
    fill(holder, html("table", null, html("tbody", null, rows)), found.length > MOST_ROWS && hint(`${count(found.length - MOST_ROWS, "other")} not listed.`));
  }
  list("");
  const filter = html("input", { type: "search", placeholder: "Filter", "aria-label": "Filter the variables", oninput: () => list(filter.value) });
  return card("Variables", hint(`${count(variables.length, "variable")}, with ${count(values, "value")}`), variables.length > 12 && html("p", null, filter), holder);
}

function tallyCard(title, numbers) {
  const entries = Object.entries(numbers ?? {});
  return entries.length > 0 && card(title, html("div", { class: "chips" }, entries.map(([name, number]) => badge(`${name} ×${number.toLocaleString("en")}`))));
}

/** Whether each signature's requests are run together. The server works that out after loading, so it is kept up to date. */
function joiningCard(model) {
  const body = html("div");
  const element = card("Joining requests", body);
  function refresh() {
    const known = Object.entries(model.status.joining ?? {}).filter(([, { joined }]) => joined !== null);
    element.hidden = !known.length;
    fill(body, known.map(([key, { joined, reason }]) =>
      html("p", { class: "joining" }, code(key), " ", joined ? badge("joined", "good") : badge("not joined", "warn"), " ", prose(reason)),
    ));
  }
  refresh();
  return { element, refresh };
}

export function overviewTab(model) {
  const { path, format, written_by, tag_sets, init_op, verdict, signatures, findings, variables, assets, lambdas, ops, layers, file_error } = model.details;
  const isExplained = findings.some(({ severity, repair }) => severity === "error" && repair === "none");
  const { reason, notes } = model.status;
  const news = [
    reason && !findings.some(({ cause }) => reason.includes(cause)) && card("Its files did not load", problem({ message: reason })),
    notes?.length > 0 && card("Changes in this version", notes.map((note) => html("p", null, prose(note)))),
    file_error && card("It answers from memory", hint("Its files can no longer be read. ", prose(file_error))),
  ];
  const main = [
    signatures.length > 0 && card("Signatures", signatures.map((each) => signatureBlock(model, each))),
    recipeCard(model),
    fixCard(model.details),
    card("Findings", findings.length ? findings.toSorted((a, b) => rank(a) - rank(b)).map(findingBlock) : hint("None.")),
  ];
  const joining = joiningCard(model);
  const isOursOnly = verdict === "serves" && ["onnx", "bundle"].includes(format);
  const verdictText = isOursOnly ? "sigserve takes it as it is." : VERDICTS[verdict][0];
  const side = [
    card("Model", terms([
      ["Verdict", [badge(verdict, VERDICTS[verdict][1]), "\n", verdictText]],
      ["Format", FORMATS[format] ?? format],
      ["Written by", written_by],
      ["Tag-sets", tag_sets?.map((tags) => tags.join(", ") || "(none)").join("; ")],
      ["Init op", init_op && code(init_op)],
      ["Path", code(path)],
    ])),
    joining.element,
    variables?.length > 0 && variablesCard(variables),
    assets?.length > 0 && card("Assets", assets.map(({ name, present }) => html("p", null, code(name), " ", !present && badge("missing", "bad")))),
    lambdas?.length > 0 && card("Lambda layers", terms(lambdas.map((each) => [each.layer, [code(each.expression), !each.is_whole && quiet(" (in part)")]]))),
    tallyCard("Layers", layers),
    tallyCard("Ops", ops),
  ];
  const columns = [[news, isExplained ? main.toReversed() : main], side].map((cards) => html("div", { class: "stack" }, cards));
  return { element: html("div", { class: "columns" }, columns), refresh: joining.refresh };
}
