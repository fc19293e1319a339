// Beside the graph: the search, the selected node, and the `sigserve fix` command for the chosen tensors.

import { addressOf } from "./address.js";
import { badge, button, code, copyButton, count, fill, hint, html, latest, listing, problem, quiet, row, terms } from "./dom.js";
import { findingBlock } from "./overview.js";
import { ask } from "./server.js";

const SIDES = ["input", "output"];
const nodeLink = (href, { node, op }) => html("li", null, html("a", { class: "mono", href }, node), quiet(op));

export function searchPanel(model, linkTo) {
  const found = html("div", { "aria-live": "polite" });
  const show = latest(
    ([text, { total, nodes }]) => {
      const tally = text ? `${count(total, "node")} found` : count(total, "faulty node");
      fill(found, (text || total > 0) && [
        html("h3", null, tally, total > nodes.length && `; the first ${nodes.length}`),
        html("ul", { class: "links" }, nodes.map((each) => nodeLink(linkTo({ function: each.function, node: each.node }), each))),
      ]);
    },
    (error) => fill(found, problem(error)),
  );
  const search = () => show(Promise.all([field.value.trim(), ask(model, "search", { text: field.value })]));
  let pause;
  const field = html("input", {
    type: "search",
    placeholder: "Find a node by name or op",
    "aria-label": "Find a node by name or op",
    oninput() {
      clearTimeout(pause);
      pause = setTimeout(search, 150);
    },
    async onkeydown(event) {
      if (event.key !== "Enter") return;
      clearTimeout(pause);
      await search();
      found.querySelector("a")?.click();
    },
  });
  search();
  return html("search", { class: "card" }, field, found);
}

export function nodePanel(model, linkTo, fix) {
  const element = html("section", { class: "card inspector", "aria-label": "Selected node", tabindex: 0, hidden: true });

  function neighbours(title, place, { nodes, more }) {
    const links = nodes.map((each) => nodeLink(linkTo({ ...place, node: each.node }), each));
    return nodes.length > 0 && [html("h3", null, title), html("ul", { class: "links" }, links), more > 0 && hint(`and ${more} more`)];
  }

  function describe([place, node]) {
    element.hidden = !node;
    if (!node) return;
    const tensor = ({ tensor, type }) =>
      html("div", { class: "row tensor" },
        code(`:${tensor.split(":").at(-1)} ${type}`),
        node.is_choosable && html("span", { class: "switch end" }, SIDES.map((side) => fix.toggle(side, tensor))));
    fill(element,
      html("h2", { class: "mono" }, node.name),
      html("div", { class: "chips" }, badge(node.op), node.ends.map(([side, key]) => badge(`${side} "${key}"`, side === "input" ? "good" : "guess"))),
      node.outputs.length > 0 && [html("h3", null, "Tensors"), node.outputs.map(tensor)],
      node.outputs.length > 0 && !node.is_choosable && hint(place.function ? "A tensor inside a function cannot be an input or an output." : "A repair added this node."),
      node.faults.map(findingBlock),
      node.functions.length > 0 && [
        html("h3", null, "Runs"),
        html("ul", { class: "links" }, node.functions.map((name) => nodeLink(linkTo({ function: name }), { node: name }))),
      ],
      neighbours("Reads", place, node.sources),
      neighbours("Read by", place, node.readers),
      node.attributes.length > 0 && [html("h3", null, "Attributes"), terms(node.attributes)],
    );
  }

  const load = latest(describe, (error) => (fill(element, problem(error)).hidden = false));
  return { element, show: (place) => load(Promise.all([place, place && ask(model, "node", place)])) };
}

export function fixPanel(model) {
  const chosen = new Map();
  const body = html("div", { "aria-live": "polite" });
  const element = html("section", { class: "card fix", hidden: true }, html("h2", null, "Your own signature"), body);
  const toggles = new Set();

  const show = latest(
    (answer) => {
      if (!answer) return fill(body, hint("Select a node, and use its tensor as an input or an output. The command that writes that model appears here."));
      const line = ([tensor, side]) =>
        html("div", { class: "row tensor" },
          badge(side, side === "input" ? "good" : "guess"),
          html("a", { class: "mono", href: addressOf(model, "graph", { node: tensor.replace(/:\d+$/, "") }) }, tensor),
          button("×", () => choose(side, tensor), { class: "small subtle end", "aria-label": `Remove ${tensor}` }));
      fill(body, [...chosen].map(line), listing(answer.command.split(" ").map((word, index) => [index > 0 && " ", html("span", null, word)])), html("p", null, row(copyButton(() => answer.command), quiet("Add --dry-run to see the plan first."))));
    },
    (error) => fill(body, problem(error)),
  );

  function choose(side, tensor) {
    if (chosen.get(tensor) === side) chosen.delete(tensor);
    else chosen.set(tensor, side);
    for (const each of toggles) each.element.isConnected ? each.mark() : toggles.delete(each);
    show(chosen.size && ask(model, "fix", [...chosen].map(([name, as]) => [as, name])));
  }

  function toggle(side, tensor) {
    const pressed = button(`Use as ${side}`, () => choose(side, tensor));
    const mark = () => pressed.setAttribute("aria-pressed", chosen.get(tensor) === side);
    toggles.add({ element: pressed, mark });
    mark();
    return pressed;
  }

  show(null);
  return { element, toggle };
}
