// Calls to the server, with its token if it wants one.

export const origin = new URL("..", location.href).href.replace(/\/$/, "");
const TOKEN = `sigserve token for ${origin}`;
export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

let asking = null;

function askForToken() {
  const [dialog, field, refusal] = ["sign-in", "token", "refusal"].map((id) => document.getElementById(id));
  asking ??= new Promise((resolve) => {
    refusal.textContent = hasToken() ? "The server refused that token." : "";
    field.value = "";
    dialog.onclose = () => asking && dialog.showModal();
    field.form.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(TOKEN, field.value.trim());
      asking = null;
      dialog.close();
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

/** The text of the answer. Anything but a success is thrown, in the server's words. */
export async function send(path, options) {
  const token = sessionStorage.getItem(TOKEN);
  let response, text;
  try {
    response = await fetch(origin + path, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
    text = await response.text();
  } catch {
    throw new Error("The server does not answer.");
  }
  if (response.status === 401) {
    if (token === sessionStorage.getItem(TOKEN)) await askForToken();
    return send(path, options);
  }
  if (response.ok) return text;
  throw new Error(text.startsWith('{"error"') ? JSON.parse(text).error : `The server answered ${response.status}.`);
}

export const fleet = async () => JSON.parse(await send("/ui/api/fleet"));

/** Ask about one version of a model. */
export async function ask({ name, version }, topic, query, body) {
  const path = `/ui/api/models/${encodeURIComponent(name)}/${version}/${topic}?${new URLSearchParams(query)}`;
  return JSON.parse(await send(path, body && { method: "POST", body: JSON.stringify(body) }));
}

/** An integer that a JavaScript number would round, with its digits kept. */
export class LongInteger extends Number {
  constructor(digits) {
    super(digits);
    this.digits = digits;
  }
}

const TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|-?(?:Infinity|\d[\d.eE+-]*)|NaN/g;
const BEYOND_JSON = /NaN|Infinity|[[,:]-?\d{16}/;

/** A model's answer is JSON with bare NaN and Infinity, and with 64-bit integers. */
export function parseAnswer(text) {
  if (!BEYOND_JSON.test(text)) return JSON.parse(text);
  const wrapped = text.replace(TOKENS, (token) => (/^-?(NaN|Infinity|\d{16,})$/.test(token) ? `{"":"${token}"}` : token));
  return JSON.parse(wrapped, (_, value) => {
    const token = value?.[""];
    return typeof token !== "string" ? value : /\d/.test(token) ? new LongInteger(token) : Number(token);
  });
}
