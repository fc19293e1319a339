// Shows the view that the address names, and refreshes it with the state of the models.

import { currentAddress } from "./address.js";
import { fill } from "./dom.js";
import { fleetView } from "./fleet.js";
import { serverAnswered } from "./loading.js";
import { modelView } from "./model.js";
import { fleet } from "./server.js";
import { record } from "./traffic.js";

const POLL_MILLISECONDS = 1000;
const main = document.getElementById("view");
let view, shown, models, refusal;

function navigate() {
  const address = currentAddress();
  const subject = address ? `${address.name}/${address.version}` : "";
  if (subject !== shown) {
    view = address ? modelView(address) : fleetView();
    fill(main, view.element);
    if (shown !== undefined) main.focus();
    shown = subject;
    document.title = address ? `${address.name} · sigserve` : "sigserve";
    if (models) view.refresh(models, refusal);
  }
  if (address) view.go(address);
}

async function poll() {
  const connection = document.getElementById("connection");
  if (!document.hidden || !models) {
    try {
      ({ models, refused_reload: refusal } = await fleet());
      record(models);
      fill(connection);
      serverAnswered();
      view.refresh(models, refusal);
    } catch (error) {
      if (connection.textContent !== error.message) fill(connection, error.message);
    }
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

function offerThemes() {
  const root = document.documentElement.dataset;
  const toggle = document.getElementById("theme");
  const isDark = () => (root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches);
  function apply(theme) {
    root.theme = theme ?? "";
    toggle.textContent = isDark() ? "Light theme" : "Dark theme";
  }
  apply(localStorage.getItem("sigserve theme"));
  toggle.addEventListener("click", () => {
    apply(isDark() ? "light" : "dark");
    localStorage.setItem("sigserve theme", root.theme);
  });
}

addEventListener("hashchange", navigate);
addEventListener("keydown", (event) => {
  if (!event.target.closest?.("dialog")) view.pressed?.(event);
});
offerThemes();
navigate();
poll();
