// Draws page.json as a table, worst first. The address keeps the filter and the opened rows.

import { drawDetails } from "./details.js";
import { duration, element, number, setText } from "./text.js";

const REFRESH_MS = 2000;
const WORST_FIRST = ["broken", "stalled", "behind", "skipped", "new", "paused", "ok"];
const FIRST_ROWS = 50;
const OPENED_UNASKED = 3;
const MOST_OPENED = 20; // each is named in the request, whose length is limited

const table = document.querySelector("table");
const filter = document.querySelector("#filter");
const address = new URLSearchParams(location.hash.slice(1));
const opened = new Set(address.getAll("open"));
const bodies = new Map();
let state = address.get("state");
let showsAll = false;
let page, timer;
let requests = 0;

function keepInAddress() {
  const pairs = [["filter", filter.value], ["state", state], ...[...opened].map((name) => ["open", name])];
  history.replaceState(null, "", `#${new URLSearchParams(pairs.filter(([, value]) => value))}`);
}

// A skipped table may have the name of a capture, and no name has a line break.
function allRows() {
  const skipped = page.skipped.map(({ table, reason }, i) => (
    { key: `${table}\n${i}`, capture: table, state: "skipped", note: reason }));
  const hasNews = (row) => Number(Boolean(row.note || row.rate));
  return [...page.rows.map((row) => ({ key: row.capture, ...row })), ...skipped].sort((a, b) =>
    WORST_FIRST.indexOf(a.state) - WORST_FIRST.indexOf(b.state) ||
    hasNews(b) - hasNews(a) ||
    a.capture.localeCompare(b.capture, "en", { numeric: true }));
}

function matches(row) {
  const text = `${row.capture} ${row.state} ${row.note ?? ""}`.toLowerCase();
  const words = filter.value.toLowerCase().split(/\s+/);
  return (!state || row.state === state) && words.every((word) => text.includes(word));
}

function toggle(key) {
  if (!opened.delete(key)) opened.add(key);
  if (opened.size > MOST_OPENED) opened.delete(opened.values().next().value);
  keepInAddress();
  draw();
  refresh();
}

function drawRow(row) {
  if (!bodies.has(row.key)) {
    const made = document.querySelector("#row").content.firstElementChild.cloneNode(true);
    made.rows[0].addEventListener("click", () => toggle(row.key));
    bodies.set(row.key, made);
  }
  const body = bodies.get(row.key);
  const [line, details] = body.rows;
  const age = (seconds) => (seconds === undefined ? "" : duration(seconds));
  body.className = row.state;
  setText(line, "button", row.capture);
  setText(line, ".state", row.state);
  setText(line, ".row-lag", age(row.lag));
  setText(line, ".row-compared", age(row.compared));
  setText(line, ".row-backlog", row.backlog ? `${number(row.backlog)}${row.is_partial ? "+" : ""}` : "");
  setText(line, ".row-rate", row.rate ? number(row.rate) : "");
  setText(line, ".note", row.note ?? "");
  line.querySelector(".note").title = row.note ?? "";
  line.querySelector("button").title = row.capture;
  line.querySelector("button").ariaExpanded = opened.has(row.key);
  details.hidden = !opened.has(row.key);
  const capture = page.captures.find(({ status }) => status.capture === row.key);
  if (details.hidden) details.cells[0].replaceChildren();
  else if (capture) drawDetails(details.cells[0], capture, page);
  else setText(details, "td", row.state === "skipped" ? row.note : "Loading…");
  return body;
}

function stateButton(name) {
  const button = element("button", { type: "button", className: name });
  button.addEventListener("click", () => {
    state = state === name ? null : name;
    keepInAddress();
    draw();
  });
  return button;
}

function drawStates(rows) {
  const counts = WORST_FIRST.map((name) => [rows.filter((row) => row.state === name).length, name]);
  for (const [count, name] of counts) {
    const button = document.querySelector(`#states .${name}`);
    setText(document, `#states .${name}`, `${number(count)} ${name}`);
    button.hidden = !count && state !== name;
    button.ariaPressed = state === name;
  }
  const summary = counts.filter(([count]) => count).map(([count, name]) => `${number(count)} ${name}`).join(", ");
  setText(document, "#summary", summary || "No capture yet");
  document.title = `${summary || "no capture"} · pcdc-async`;
}

function drawSource(notes) {
  const list = document.querySelector("#source");
  if (list.textContent === notes.join("")) return; // a reader may have selected the text
  list.replaceChildren(...notes.map((note) => element("li", { textContent: note })));
}

function draw() {
  if (!page) return;
  const rows = allRows();
  const matching = rows.filter(matches);
  const shown = matching.filter((row, i) => showsAll || i < FIRST_ROWS || opened.has(row.key));
  const drawn = new Set(shown.map(drawRow));
  for (const [key, body] of bodies) {
    if (!drawn.has(body)) {
      body.remove();
      bodies.delete(key);
    }
  }
  // A row that keeps its place is not moved, since that would take the focus from it.
  let last = table.tHead;
  for (const body of drawn) {
    if (last.nextElementSibling !== body) last.after(body);
    last = body;
  }
  const count = shown.length < rows.length ? `${number(shown.length)} of ${number(matching.length)} shown` : "";
  setText(document, "#shown", rows.length && !matching.length ? "Nothing matches" : count);
  document.querySelector("#more").hidden = shown.length === matching.length;
  setText(document, "#node", page.node);
  drawSource(page.source.notes);
  drawStates(rows);
}

async function fetchPage() {
  const query = new URLSearchParams(["", ...opened].map((name) => ["open", name]));
  return (await fetch(`page.json?${query}`, { signal: AbortSignal.timeout(10000) })).json();
}

async function refresh() {
  const offline = document.querySelector("#offline");
  const request = ++requests;
  clearTimeout(timer);
  try {
    let answer = await fetchPage();
    if (!page && !location.hash && answer.rows.length <= OPENED_UNASKED) {
      answer.rows.forEach((row) => opened.add(row.capture));
      answer = await fetchPage();
    }
    if (request !== requests) return;
    page = answer;
    draw();
    offline.hidden = true;
  } catch (error) {
    if (request !== requests) return;
    if (offline.hidden) {
      offline.textContent = `No answer from the daemon since ${new Date().toLocaleTimeString()} ` +
        `(${error.message}). What is shown is out of date.`;
    }
    offline.hidden = false;
    document.title = "no answer · pcdc-async";
  }
  timer = setTimeout(refresh, REFRESH_MS);
}

filter.value = address.get("filter") ?? "";
filter.addEventListener("input", () => {
  keepInAddress();
  draw();
});
filter.form.addEventListener("submit", (event) => event.preventDefault());
document.querySelector("#more").addEventListener("click", () => {
  showsAll = true;
  draw();
});
document.querySelector("#states").append(...WORST_FIRST.map((name) => Object.assign(stateButton(name), { hidden: true })));
refresh();
