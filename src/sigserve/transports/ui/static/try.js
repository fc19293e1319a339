// The form that calls a signature through the server's public route, its results, and the request as code.

import { addressOf } from "./address.js";
import { button, card, choice, copyButton, count, download, fill, hint, html, latest, listing, problem, quiet, row, waiting } from "./dom.js";
import { inputField } from "./fields.js";
import { outputsOf, resultBlocks, signatureOf } from "./results.js";
import { ask, hasToken, origin, parseAnswer, send } from "./server.js";
import { duration } from "./traffic.js";

const MOST_DRAWS = 200;
const DRAWING_MILLISECONDS = 4000;
const MOST_DRAWN_BYTES = 20e6;

function codePanel() {
  const element = html("section", { class: "card code", hidden: true });
  const [heading, text, more] = [html("div", { class: "row" }), listing(""), html("div")];
  let request, index = 0;

  function show() {
    const { code, reads } = request.snippets[index];
    fill(text, code);
    fill(more,
      reads && html("p", null, button(`Download ${reads}`, () => download(reads, request.body))),
      code.includes("SIGSERVE_TOKEN") && hint("It reads the token from the environment variable SIGSERVE_TOKEN."));
  }

  function update(fresh) {
    request = fresh;
    element.hidden = !request;
    if (!request) return;
    if (!heading.firstChild) {
      const languages = choice("Language", request.snippets.map(({ title }) => title), (chosen) => {
        index = chosen;
        show();
      });
      fill(heading, html("h2", null, "As code"), languages, copyButton(() => request.snippets[index].code));
    }
    show();
  }

  fill(element, heading, text, more);
  return { element, update };
}

/** One answer; for a random signature, as many as a few seconds give. */
async function call(request, isRandom) {
  const [answers, started] = [[], performance.now()];
  let bytes = 0;
  do {
    const text = await send(request.path, { method: "POST", body: request.body });
    bytes += text.length;
    answers.push(text);
  } while (isRandom && answers.length < MOST_DRAWS && performance.now() - started < DRAWING_MILLISECONDS && bytes < MOST_DRAWN_BYTES);
  return { answers: answers.map(parseAnswer), seconds: (performance.now() - started) / 1000 / answers.length };
}

export function tryTab(model) {
  const { signatures } = model.details;
  const [holder, notice, results] = [html("div"), html("div"), html("div", { "aria-live": "polite" })];
  const code = codePanel();
  const run = html("button", { class: "primary" });
  const chooser = html("select", { class: "end", "aria-label": "Signature", onchange: () => (location.hash = addressOf(model, "try", { signature: chooser.value })) },
    signatures.map(({ key }) => html("option", { value: key }, key)));
  let signature, form, fields, pause, awaitsLoading = false;

  async function compose() {
    const entries = Object.fromEntries(await Promise.all(fields.map((field) => field.read())));
    return ask(model, "request", { signature: signature.key, origin, token: hasToken() ? "1" : "" }, entries);
  }

  const showCode = latest(code.update, () => code.update(null));
  function changed() {
    clearTimeout(pause);
    pause = setTimeout(() => showCode(compose()), 250);
  }

  const showResults = latest((blocks) => fill(results, blocks), (error) => fill(results, problem(error)));
  async function answer() {
    const [declared, { is_random, has_own_outputs }, request] = [signature, form, await compose()];
    showCode(request);
    const { answers, seconds } = await call(request, is_random);
    const asked = has_own_outputs ? signatureOf(answers[0]) : declared;
    const draws = answers.map((each) => outputsOf(each, asked));
    const timing = draws.length > 1 ? `${count(draws.length, "call")}, of ${duration(seconds)} each` : `Answered in ${duration(seconds)}`;
    return [hint(timing, ", with the network. ", request.notes.join(" ")), resultBlocks(draws, asked)];
  }

  function submit(event) {
    event?.preventDefault();
    if (run.disabled) return;
    awaitsLoading = ["RESTING", "START", "LOADING"].includes(model.status.state);
    fill(results, waiting(awaitsLoading ? "Loading the model…" : "Running…"));
    if (!awaitsLoading) showResults(answer());
    else if (model.status.state === "RESTING") send("/ui/api/loaded", { method: "PUT" }).catch((error) => fill(results, problem(error)));
  }

  function refresh() {
    const { state, reason } = model.status;
    const hasFailed = reason && state !== "AVAILABLE";
    fill(run, state === "RESTING" ? "Load and run" : "Run");
    run.disabled = !fields || hasFailed;
    fill(notice, fields && (hasFailed ? problem({ message: reason }) : state === "RESTING" && hint("Nothing of this model has run yet. A model is a program: load it only if you trust its source.")));
    if (awaitsLoading && hasFailed) fill(results, hint("The model did not load."));
    else if (awaitsLoading && state === "AVAILABLE") submit();
  }

  const showForm = latest(
    (loaded) => {
      form = loaded;
      fields = form.fields.map((field) => inputField(field, changed));
      fill(holder, fields.map((field) => field.element));
      if (form.fields.some(({ text, fill: filler }) => text === "" && !filler)) showResults(hint("This model has a hook, and the signature does not say what that takes."));
      refresh();
      showCode(compose());
    },
    (error) => fill(holder, problem(error)),
  );

  function go(query) {
    const wanted = signatures.find(({ key }) => key === query.signature) ?? signature ?? signatures.find(({ broken }) => !broken) ?? signatures[0];
    if (wanted === signature) return;
    [signature, fields, chooser.value] = [wanted, null, wanted.key];
    clearTimeout(pause);
    refresh();
    showCode(null);
    showResults(hint("Run the form as it is, with its made-up example, or change it first."));
    fill(holder, waiting("Making an example…"));
    showForm(ask(model, "form", { signature: signature.key }));
  }

  if (!signatures.length) {
    return { element: card("There is nothing to try", hint("The model has no signature. Its findings, under Overview, say why.")), refresh() {} };
  }
  const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit(event);
  holder.addEventListener("input", changed);
  const inputs = html("form", { class: "card", onsubmit: submit, onkeydown }, row(html("h2", null, "Inputs"), chooser), holder, notice, row(run, quiet("Ctrl+Enter")));
  return { element: html("div", { class: "trying" }, inputs, card("Results", results), code.element), go, refresh };
}
