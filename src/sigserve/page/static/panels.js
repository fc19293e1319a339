// Beside the graph: the search, and the selected node.

import { badge, code, count, fill, hint, html, problem, quiet, terms } from "./dom.js";
import { loader } from "./loading.js";
import { findingBlock } from "./overview.js";
import { ask } from "./server.js";

const SIDES = ["input", "output"];
const nodeLink = (href, { node, op }) => html("li", null, html("a", { class: "mono", href }, node), quiet(op));

export function searchPanel(model, linkTo) {
  const found = html("div", { "aria-live": "polite" });
  const show = loader(
    ([text, { total, nodes }]) => {
      const tally = text ? `${count(total, "node")} found` : count(total, "faulty node");
      fill(found, (text || total > 0) && [
        html("h3", null, tally, total > nodes.length && `; the first ${nodes.length}`),
        html("ul", { class: "links" }, nodes.map((each) => nodeLink(linkTo({ function: each.function, node: each.node }), each))),
      ]);
    },
    (error) => fill(found, problem(error)),
  );
  const search = () => show(() => Promise.all([field.value.trim(), ask(model, "search", { text: field.value })]));
  let pause;
  const field = html("input", {
    type: "search",
    placeholder: "Find a node by name or op",
    "aria-label": "Find a node by name or op",
    "aria-keyshortcuts": "/",
    oninput() {
      clearTimeout(pause);
      pause = setTimeout(search, 150);
    },
    async onkeydown(event) {
      if (event.key !== "Enter") return;
      clearTimeout(pause);
      await search();
      if (document.activeElement === field) found.querySelector("a")?.click();
    },
  });
  search();
  return { element: html("search", { class: "card" }, field, found), field };
}

export function layersPanel(model, fix) {
  const element = html("section", { class: "card layers", "aria-label": "Layers", hidden: true });
  const line = ({ name, kind, type }) =>
    html("li", null,
      html("div", null, code(name), " ", quiet(`${kind} ${type}`)),
      html("span", { class: "switch", role: "group", "aria-label": name }, SIDES.map((side) => fix.toggle(side, name))));
  const load = loader(
    (layers) => {
      if (!layers.length) return;
      fill(element, html("h2", null, "Layers"), html("ul", null, layers.map(line))).hidden = false;
      fix.offerLayers(layers.map((each) => each.name));
    },
    () => element.remove(), // The graph beside it says why the model cannot be read.
  );
  load(() => ask(model, "layers"));
  return element;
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
      node.outputs.length > 0 && !node.is_choosable && hint(place.function ? "This tensor is inside a function. If the model lists layers, choose among those." : "A repair added this node."),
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

  const load = loader(describe, (error) => (fill(element, problem(error)).hidden = false));
  return { element, show: (place) => load(() => Promise.all([place, place && ask(model, "node", place)])) };
}
