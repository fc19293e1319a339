// The graph tab: the open level, the way to it, and the panels beside it.

import { addressOf } from "./address.js";
import { graphCanvas } from "./canvas.js";
import { button, count, fill, html, problem, quiet, row, waiting } from "./dom.js";
import { fixPanel } from "./fixing.js";
import { loader } from "./loading.js";
import { layersPanel, nodePanel, searchPanel } from "./panels.js";
import { ask } from "./server.js";

const isSameLevel = (a, b) => a.function === b.function && a.group === b.group;

export function graphTab(model) {
  let level;
  // A function may have several callers, and the server's trail leads through the first. These are the user's own ways in.
  const trailsTo = new Map();
  const linkTo = (place) => addressOf(model, "graph", { all: everything.checked && "1", ...place });
  const visit = (place) => (location.hash = linkTo(place));
  const everything = html("input", { type: "checkbox", onchange: () => visit({ function: level?.function }) });
  const [trail, remark] = [html("nav", { class: "trail", "aria-label": "Levels" }), html("span", { class: "quiet end" })];
  const fix = fixPanel(model);
  const inspector = nodePanel(model, linkTo, fix);
  const layers = layersPanel(model, fix);
  const search = searchPanel(model, linkTo);

  const canvas = graphCanvas({
    open(box) {
      if (box.kind === "call" && !box.is_outside) trailsTo.set(box.opens.function, level.trail.with(-1, { ...level.trail.at(-1), onward: box.id }));
      visit(box.opens);
    },
    select(box) {
      const place = { function: level.function, node: box.node };
      if (box.is_outside) return visit(place);
      history.replaceState(null, "", linkTo(place));
      canvas.mark(box.node);
      inspector.show(place);
    },
    up() {
      const parent = level?.trail.at(-2);
      if (parent) visit({ function: parent.function, group: parent.group });
    },
  });

  function trailOf(drawn) {
    const way = trailsTo.get(drawn.function);
    return way ? [...way, ...drawn.trail.filter((step) => step.function === drawn.function)] : drawn.trail;
  }

  /** The box that has the focus leaves the page with its level. */
  function keepingFocus(redraw) {
    // A link from another tab leaves the focus on the element that holds this one.
    const isCarried = canvas.element.contains(document.activeElement) || document.activeElement === element.parentElement;
    canvas.element.removeAttribute("aria-busy");
    redraw();
    if (isCarried) canvas.focus();
  }

  function show(drawn, node) {
    const wayBack = level?.trail.find((step) => isSameLevel(step, drawn));
    level = { ...drawn, trail: trailOf(drawn) };
    everything.checked = level.is_everything;
    if (level.can_choose) fix.element.hidden = false;
    fill(trail, level.trail.map((step, index) =>
      index < level.trail.length - 1
        ? html("a", { href: linkTo({ function: step.function, group: step.group }) }, step.label)
        : html("strong", { "aria-current": "location" }, step.label),
    ));
    fill(remark, level.edges_left_out > 0 && `${count(level.edges_left_out, "edge")} not drawn · `, `${level.total} in all`);
    inspector.show(node && { function: level.function, node });
    if (!level.boxes.length) return canvas.say(waiting("There is nothing to draw here."));
    canvas.draw(level);
    canvas.mark(node);
    canvas.goTo((box) => (node ? box.node === node : box.id === wayBack?.onward));
  }

  const load = loader(
    ([drawn, node]) => keepingFocus(() => show(drawn, node)),
    (error) => keepingFocus(() => {
      canvas.say(problem(error));
      fill(trail, html("a", { href: addressOf(model, "graph") }, "Graph"));
    }),
  );

  function go(query) {
    canvas.element.setAttribute("aria-busy", "true");
    load(() => Promise.all([ask(model, "level", query), query.node]));
  }

  /** A link may leave the page once it is followed, so the focus goes to the graph, where it leads. */
  function followsLink({ target, ctrlKey, metaKey, shiftKey }) {
    if (target.closest("a") && !ctrlKey && !metaKey && !shiftKey) canvas.focus();
  }

  function pressed(event) {
    if (event.key !== "/" || event.ctrlKey || event.metaKey || event.altKey || event.target === search.field) return;
    event.preventDefault();
    search.field.focus();
    search.field.select();
  }

  canvas.say(waiting("Laying out the graph…"));
  const board = html("section", { class: "card board" },
    row(
      trail,
      html("label", { title: "Constants, variables, and the nodes that no output needs" }, everything, " Every node"),
      html("span", { class: "switch" },
        button("−", () => canvas.zoomBy(0.8), { "aria-label": "Zoom out" }),
        button("+", () => canvas.zoomBy(1.25), { "aria-label": "Zoom in" }),
        button("Fit", canvas.fit)),
    ),
    canvas.element,
    html("div", { class: "row legend" }, quiet("Stacked boxes open. Arrow keys move, Enter opens, Esc goes up, / searches."), remark),
  );
  const side = html("div", { class: "side" }, search.element, inspector.element, layers, fix.element);
  const element = html("div", { class: "graph", onclick: followsLink }, board, side);
  return { element, go, pressed };
}
