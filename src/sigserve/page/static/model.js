// One version of a model: its heading, and the three tabs under it.

import { addressOf } from "./address.js";
import { badge, button, download, fill, html, problem, quiet, row, waiting } from "./dom.js";
import { engineText, stateBadge } from "./fleet.js";
import { graphTab } from "./graph.js";
import { loader } from "./loading.js";
import { overviewTab } from "./overview.js";
import { rolloutCards } from "./rollout.js";
import { ask, NoAnswer, send } from "./server.js";
import { tryTab } from "./try.js";

const TABS = { "": ["Overview", overviewTab], graph: ["Graph", graphTab], try: ["Try it", tryTab] };

export function modelView({ name, version }) {
  const model = { name, version, status: null, details: null };
  const [status, guesses, failure] = [html("span", { class: "row" }), html("span"), html("div")];
  const body = html("div", { class: "view", tabindex: -1 }, waiting("Reading the model…"));
  const links = Object.entries(TABS).map(([tab, [title]]) => html("a", { href: addressOf(model, tab) }, title));
  const openApi = button("OpenAPI", saveOpenApi, { class: "small end", hidden: true, title: "Download the OpenAPI document" });
  const rollouts = rolloutCards();
  const opened = {};
  let address;

  async function saveOpenApi() {
    fill(failure);
    try {
      download(`${name}.openapi.json`, await send(`/v1/models/${encodeURIComponent(name)}/versions/${version}/openapi.json`));
    } catch (error) {
      fill(failure, problem(error instanceof NoAnswer ? { message: "The document did not arrive. Ask for it again." } : error));
    }
  }

  function go(to) {
    address = to;
    const tab = Object.hasOwn(TABS, address.tab) ? address.tab : "";
    Object.keys(TABS).forEach((each, index) => {
      if (each === tab) links[index].setAttribute("aria-current", "page");
      else links[index].removeAttribute("aria-current");
    });
    if (!model.details) return;
    opened[tab] ??= TABS[tab][1](model);
    if (body.firstChild !== opened[tab].element) {
      const hadFocus = body.contains(document.activeElement);
      fill(body, opened[tab].element);
      if (hadFocus) body.focus({ preventScroll: true });
    }
    opened[tab].go?.(address.query);
  }

  const read = loader(
    (details) => {
      const isGuessed = details.findings.some((finding) => finding.repair === "guess" && finding.severity !== "note") || details.recipe?.guesses.length > 0;
      const keys = (each) => each?.signatures.map(({ key, broken }) => [key, broken]).join() + JSON.stringify(each?.recipe);
      if (keys(details) !== keys(model.details)) delete opened.try;
      delete opened[""];
      model.details = details;
      fill(guesses, isGuessed && badge("Rests on a guess", "guess"));
      go(address);
    },
    (error) => fill(body, problem(error)),
  );

  function refresh(models) {
    rollouts.refresh(address?.tab ? [] : models.filter((each) => each.name === name));
    const found = models.find((each) => each.name === name)?.versions.find((each) => each.version === Number(version));
    const before = model.status;
    const now = found ?? { state: "GONE", reason: "", engine: null };
    if (JSON.stringify(before) === JSON.stringify(now)) return;
    model.status = now;
    fill(status, stateBadge(now), now.engine && html("span", { class: "quiet", title: now.engine.note }, engineText(now.engine)));
    openApi.hidden = now.state !== "AVAILABLE";
    for (const tab of Object.values(opened)) tab.refresh?.();
    const hasArrived = before?.state !== now.state && (now.state === "AVAILABLE" || before?.state === "GONE");
    if (!before || before.reason !== now.reason || hasArrived) read(() => ask(model, "details"));
  }

  /** A key that was pressed anywhere on the page. */
  const pressed = (event) => Object.values(opened).find(({ element }) => element.isConnected)?.pressed?.(event);

  const heading = row(html("h1", null, name), quiet(`version ${version}`), status, guesses, openApi);
  return { element: [heading, failure, html("nav", { class: "tabs", "aria-label": "Views" }, links), rollouts.element, body], go, refresh, pressed };
}
