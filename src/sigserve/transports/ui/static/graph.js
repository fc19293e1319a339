// The graph tab: the open level, the way to it, and the panels beside it.

import { addressOf } from "./address.js";
import { graphCanvas } from "./canvas.js";
import { button, count, fill, html, latest, problem, quiet, row, waiting } from "./dom.js";
import { fixPanel, nodePanel, searchPanel } from "./panels.js";
import { ask } from "./server.js";

export function graphTab(model) {
  let level;
  const linkTo = (place) => addressOf(model, "graph", { all: everything.checked && "1", ...place });
  const visit = (place) => (location.hash = linkTo(place));
  const everything = html("input", { type: "checkbox", onchange: () => visit({ function: level?.function }) });
  const [trail, remark] = [html("nav", { class: "trail", "aria-label": "Levels" }), html("span", { class: "quiet end" })];
  const fix = fixPanel(model);
  const inspector = nodePanel(model, linkTo, fix);

  const canvas = graphCanvas({
    open: (box) => visit(box.opens),
    select(box) {
      const place = { function: level.function, node: box.node };
      if (box.is_outside) return visit(place);
      history.replaceState(null, "", linkTo(place));
      canvas.mark(box.node, false);
      inspector.show(place);
    },
    up() {
      const parent = level?.trail.at(-2);
      if (parent) visit({ function: parent.function, group: parent.group });
    },
  });

  const load = latest(
    ([drawn, node]) => {
      level = drawn;
      everything.checked = level.is_everything;
      fix.element.hidden = !level.can_choose;
      canvas.element.removeAttribute("aria-busy");
      fill(trail, level.trail.map(({ label, ...place }, index) =>
        index < level.trail.length - 1 ? html("a", { href: linkTo(place) }, label) : html("strong", { "aria-current": "location" }, label),
      ));
      fill(remark, level.edges_left_out > 0 && `${count(level.edges_left_out, "edge")} not drawn · `, `${level.total} in all`);
      inspector.show(node && { function: level.function, node });
      if (!level.boxes.length) return canvas.say(waiting("There is nothing to draw here."));
      canvas.draw(level);
      canvas.mark(node, true);
    },
    (error) => {
      canvas.element.removeAttribute("aria-busy");
      canvas.say(problem(error));
      fill(trail, html("a", { href: addressOf(model, "graph") }, "Graph"));
    },
  );

  function go(query) {
    canvas.element.setAttribute("aria-busy", "true");
    load(Promise.all([ask(model, "level", query), query.node]));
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
    html("div", { class: "row legend" }, quiet("Stacked boxes open. Arrow keys move, Enter opens, Esc goes up."), remark),
  );
  const side = html("div", { class: "side" }, searchPanel(model, linkTo), inspector.element, fix.element);
  return { element: html("div", { class: "graph" }, board, side), go };
}
