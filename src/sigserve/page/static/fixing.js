// The `sigserve fix` commands: for the model as it is, and for tensors chosen on the graph.

import { addressOf } from "./address.js";
import { badge, button, card, code, copyButton, fill, hint, html, listing, problem, quiet, row } from "./dom.js";
import { loader } from "./loading.js";
import { ask, origin } from "./server.js";

function commandBlock({ command, download }) {
  return [
    download && hint("This version is in a store, and ", code("fix"), " reads local files. First copy ", code(download.url), " to ", code(download.path), "."),
    html("div", { class: "command" }, listing(command.split(" ").map((word, index) => [index > 0 && " ", html("span", null, word)]))),
  ];
}

const copyRow = (text) => html("p", null, row(copyButton(text), quiet("Add --dry-run to see the plan first.")));

export function fixCard({ fix }) {
  if (!fix) return null;
  return card("Write a repaired copy",
    hint("This writes a SavedModel that the stock tools take, and leaves the original as it is."),
    fix.needs.length > 0 && html("p", null, badge(`needs ${fix.needs.join(", ")}`, "bad"), " Supply that first, as the findings say."),
    commandBlock(fix),
    copyRow(() => fix.command),
  );
}

export function fixPanel(model) {
  // The browser's tab keeps the choice, as pairs of a tensor and its side, so that a reload does not lose it.
  const STORED = `sigserve tensors of ${origin}${addressOf(model)}`;
  const chosen = new Map(JSON.parse(sessionStorage.getItem(STORED)));
  const [lines, outcome] = [html("div"), html("div", { "aria-live": "polite" })];
  const fetchCommand = () => ask(model, "fix", [...chosen].map(([tensor, side]) => [side, tensor]));
  const copying = copyRow(async () => (await fetchCommand()).command);
  const element = html("section", { class: "card fix", tabindex: -1, hidden: true }, html("h2", null, "Your own signature"), lines, outcome, copying);
  const [toggles, layers] = [new Set(), new Set()];

  /** The button that was pressed leaves the page, so the panel takes the focus. */
  function chooseHere(side, tensor) {
    element.focus({ preventScroll: true });
    choose(side, tensor);
  }

  const chosenLine = ([tensor, side]) =>
    html("div", { class: "row tensor" },
      badge(side, side === "input" ? "good" : "guess"),
      layers.has(tensor) ? code(tensor) : html("a", { class: "mono", href: addressOf(model, "graph", { node: tensor.replace(/:\d+$/, "") }) }, tensor),
      button("×", () => chooseHere(side, tensor), { class: "small subtle end", "aria-label": `Remove ${tensor}` }));

  const droppedLine = ({ key, tensor, can_be_kept }) =>
    html("div", { class: "row tensor dropped" },
      badge("left out", "warn"),
      code(key),
      can_be_kept && button("Keep", () => chooseHere("output", tensor), { class: "small end", "aria-label": `Keep ${key}` }));

  const load = loader(
    (answer) => {
      if (!answer) return fill(outcome, hint("Use a layer, or a tensor of a selected node, as an input or an output. The command that writes that model appears here."));
      const { dropped } = answer;
      fill(outcome, dropped.map(droppedLine), dropped.length > 0 && hint("Only the chosen outputs are kept."), commandBlock(answer));
    },
    (error) => fill(outcome, problem(error)),
  );

  function show() {
    fill(lines, [...chosen].map(chosenLine));
    copying.hidden = !chosen.size;
    load(() => chosen.size && fetchCommand());
  }

  function choose(side, tensor) {
    if (chosen.get(tensor) === side) chosen.delete(tensor);
    else chosen.set(tensor, side);
    sessionStorage.setItem(STORED, JSON.stringify([...chosen]));
    for (const each of toggles) {
      if (each.element.isConnected) each.mark();
      else toggles.delete(each);
    }
    show();
  }

  function toggle(side, tensor) {
    const pressed = button(`Use as ${side}`, () => choose(side, tensor));
    const mark = () => pressed.setAttribute("aria-pressed", chosen.get(tensor) === side);
    toggles.add({ element: pressed, mark });
    mark();
    return pressed;
  }

  /** These names choose layers, which are no nodes of the graph. */
  function offerLayers(names) {
    for (const name of names) layers.add(name);
    element.hidden = false;
    show();
  }

  show();
  return { element, toggle, offerLayers };
}
