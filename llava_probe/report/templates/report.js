// Each table waits as JSON until it is opened, and only one page of it is ever in the document.
// Cells are set as text, never as markup.
const PAGE = 30;
const MOST_CHOICES = 250;
const PROSE = ["text", "note"];

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function chooser(name, values) {
  const options = values.map((value) => new Option(value || "(none)"));
  return element("select", { ariaLabel: name }, new Option(`${name}: any`), ...options);
}

function build(details) {
  const { columns, numeric, rows } = JSON.parse(details.querySelector("script").textContent);
  const look = (i) => ({ className: numeric[i] ? "number" : PROSE.includes(columns[i]) ? "prose" : "" });
  const line = (tag, cells) => element("tr", {}, ...cells.map((cell, i) => element(tag, look(i), cell)));
  const haystack = rows.map((row) => row.join("\t").toLowerCase());

  const filters = columns.flatMap((name, i) => {
    const values = [...new Set(rows.map((row) => row[i]))].sort();
    const useful = !numeric[i] && !PROSE.includes(name) && values.length > 1 && values.length <= MOST_CHOICES;
    return useful ? [{ i, values, select: chooser(name, values) }] : [];
  });
  const search = element("input", { type: "search", placeholder: "Search", ariaLabel: "Search" });
  const [back, next] = ["Previous", "Next"].map((text) => element("button", {}, text));
  const status = element("span", { role: "status" });
  const body = element("tbody", {});
  let found = rows;
  let start = 0;

  function show(from) {
    start = from;
    const page = found.slice(start, start + PAGE);
    body.replaceChildren(...page.map((row) => line("td", row)));
    status.textContent = page.length
      ? `${start + 1}–${start + page.length} of ${found.length.toLocaleString("en")}`
      : "Nothing matches";
    back.disabled = start === 0;
    next.disabled = start + PAGE >= found.length;
  }

  function filter() {
    const wanted = search.value.trim().toLowerCase();
    const set = filters.filter(({ select }) => select.selectedIndex > 0);
    const chosen = (row) => set.every(({ i, values, select }) => row[i] === values[select.selectedIndex - 1]);
    found = rows.filter((row, n) => chosen(row) && haystack[n].includes(wanted));
    show(0);
  }

  back.onclick = () => show(start - PAGE);
  next.onclick = () => show(start + PAGE);
  if (rows.length > PAGE || columns.includes("text")) {
    const selects = filters.map(({ select }) => select);
    details.append(element("div", { className: "controls", oninput: filter }, search, ...selects, back, next, status));
  }
  const table = element("table", {}, element("thead", {}, line("th", columns)), body);
  details.append(element("div", { className: "scroll" }, table));
  show(0);
}

for (const details of document.querySelectorAll("details.grid")) {
  if (details.open) build(details);
  else details.addEventListener("toggle", () => build(details), { once: true });
}
