// Sorts, filters and groups the rows that are already on the page. It never parses text as HTML.
"use strict";

const all = (selector) => [...document.querySelectorAll(selector)];
const table = document.querySelector("table");
const search = document.getElementById("search");
const grouped = document.getElementById("grouped");
const filters = all("[data-filter]");
const sorters = all("[data-sort]");
const chips = new Map(all("[data-filter=fault]").map((chip) => [chip.value, chip]));
const hosts = all("tbody.host").map((body) => ({
  body,
  faults: body.dataset.faults.split(" ").filter(Boolean),
  text: `${body.dataset.faults} ${textOf(body)}`.toLowerCase(),
}));
// Runs of digits compare as numbers, which puts 1.9 before 1.10, and gpu-2 before gpu-10.
const collator = new Intl.Collator("en", { numeric: true });
const view = { status: "", fault: "", sort: "", descending: false };

// Without the labels, which every host has.
function textOf(body) {
  return [...body.querySelectorAll("tr:not(.more) > *, .findings li, dd")]
    .map((part) => part.textContent)
    .join(" ");
}

function matches(host, words) {
  return (
    (!view.status || host.body.dataset.status === view.status) &&
    (!view.fault || host.faults.includes(view.fault)) &&
    words.every((word) => host.text.includes(word))
  );
}

// Hosts without a value come last in both directions.
function compare(one, other) {
  const [a, b] = [one, other].map((host) => host.body.dataset[view.sort]);
  if (!a || !b) return !a - !b;
  return collator.compare(a, b) * (view.descending ? -1 : 1);
}

function heading(code, size) {
  const body = document.createElement("tbody");
  const cell = body.insertRow().appendChild(document.createElement("th"));
  const number = document.createElement("span");
  body.className = `group ${code ? chips.get(code).className : "ok"}`;
  cell.colSpan = sorters.length;
  number.textContent = `${size} ${size === 1 ? "host" : "hosts"}`;
  cell.append(code || "No fault", " ", number);
  return body;
}

// A host stands under its root cause, which is its first fault.
function inGroups(shown) {
  return [...chips.keys(), ""].flatMap((code) => {
    const members = shown.filter((host) => (host.faults[0] ?? "") === code);
    return members.length ? [heading(code, members.length), ...members.map((h) => h.body)] : [];
  });
}

function draw() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const shown = hosts.filter((host) => matches(host, words));
  if (view.sort) shown.sort(compare);
  for (const body of [...table.tBodies]) body.remove();
  table.append(...(grouped.checked ? inGroups(shown) : shown.map((host) => host.body)));

  document.getElementById("shown").textContent = `${shown.length} of ${hosts.length} shown`;
  document.getElementById("nothing").hidden = shown.length > 0;
  for (const button of filters) {
    button.setAttribute("aria-pressed", view[button.dataset.filter] === button.value);
  }
  for (const button of sorters) {
    const order = view.descending ? "descending" : "ascending";
    button.parentElement.setAttribute("aria-sort", button.dataset.sort === view.sort ? order : "none");
  }
}

function clear() {
  view.status = view.fault = search.value = "";
  draw();
  search.focus();
}

for (const button of filters) {
  button.addEventListener("click", () => {
    const kind = button.dataset.filter;
    view[kind] = view[kind] === button.value ? "" : button.value;
    draw();
  });
}
for (const button of sorters) {
  button.addEventListener("click", () => {
    view.descending = view.sort === button.dataset.sort && !view.descending;
    view.sort = button.dataset.sort;
    draw();
  });
}
table.addEventListener("click", (event) => {
  const button = event.target.closest("[aria-expanded]");
  button?.setAttribute("aria-expanded", button.closest("tbody").classList.toggle("open"));
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    clear();
  } else if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});
search.addEventListener("input", draw);
grouped.addEventListener("change", draw);
document.getElementById("clear").addEventListener("click", clear);

document.querySelector(".controls").hidden = false;
document.body.classList.add("live");
draw();
