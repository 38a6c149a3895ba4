const form = document.getElementById("filter");
const fields = [...form.querySelectorAll("input, select")];
const FAILING = ["fail", "crash", "timeout", "error"];

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const textOf = (parts) => parts.map((part) => part.textContent).join(" ").toLowerCase();

const rows = all("#grid .requirement").map((element) => {
  const heading = textOf(all(".statement", element));
  const cells = all(".cell", element).map((link) => {
    const panel = document.getElementById(link.hash.slice(1));
    const doubted = link.matches(".in-doubt");
    const tests = all("[data-kind]", panel).map((test) => {
      const own = test.matches("li") ? [test] : all(".title, .deviation, .message", test);
      return { element: test, words: `${heading} ${textOf(own)}`, doubted, ...test.dataset };
    });
    return { link, panel, tests, matches: tests };
  });
  return {
    element,
    cells,
    area: element.parentElement.dataset.area,
    uneven: new Set(cells.map(({ link }) => link.className + link.firstChild.data)).size > 1,
  };
});
const cells = rows.flatMap((row) => row.cells);

function filter() {
  const { words, area, show, kind, count } = form.elements;
  const wanted = words.value.toLowerCase().split(/\s+/);
  const fits = (test) =>
    wanted.every((word) => test.words.includes(word)) &&
    (!kind.value || test.kind === kind.value) &&
    (show.value !== "unmet" || test.status !== "pass" || test.doubted) &&
    (show.value !== "failing" || FAILING.includes(test.status));
  for (const row of rows) {
    const shown = (!area.value || row.area === area.value) && (show.value !== "uneven" || row.uneven);
    for (const cell of row.cells) {
      cell.matches = shown ? cell.tests.filter(fits) : [];
      cell.link.parentElement.classList.toggle("unmatched", !cell.matches.length);
    }
    row.element.hidden = !row.cells.some((cell) => cell.matches.length);
  }
  for (const group of all("#grid tbody")) {
    group.hidden = !group.querySelector(".requirement:not([hidden])");
  }
  const tests = cells.flatMap((cell) => cell.matches).length;
  const shown = rows.filter((row) => !row.element.hidden).length;
  count.value = `${shown} of ${rows.length} requirements, ${tests} test${tests === 1 ? "" : "s"}`;
}

function filterByAddress() {
  const query = new URLSearchParams(location.search);
  for (const field of fields) {
    field.value = query.get(field.name) ?? "";
    if (field.selectedIndex < 0) field.value = "";
  }
  filter();
}

function filterByForm() {
  filter();
  const address = new URL(location);
  address.search = new URLSearchParams(fields.filter((f) => f.value).map((f) => [f.name, f.value]));
  history.replaceState(null, "", address);
}

// Opens the failure that the address names, or else the cell's worst that fits the filters.
let opened;
function followAddress() {
  const target = document.getElementById(location.hash.slice(1));
  const cell = cells.find(({ panel }) => panel.contains(target));
  if (cell) {
    const chosen = target === cell.panel ? (cell.matches[0] ?? cell.tests[0]).element : target;
    for (const result of all(".result", cell.panel)) result.open = result === chosen;
    cell.panel.scrollTop = 0;
    if (chosen !== cell.tests[0].element) chosen.scrollIntoView();
    cell.panel.focus({ preventScroll: true });
  } else if (!target) {
    opened?.link.focus();
  }
  opened = cell;
}

async function copy(button, script) {
  await navigator.clipboard.writeText(script);
  button.textContent = "Copied";
  button.addEventListener("blur", () => (button.textContent = "Copy"), { once: true });
}

function download(name, script) {
  const href = URL.createObjectURL(new Blob([script], { type: "text/x-python" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

for (const repro of all(".repro")) {
  const script = () => repro.querySelector("pre").textContent;
  const [copier, downloader] = all("button", repro);
  copier.addEventListener("click", () => copy(copier, script()));
  copier.hidden = !navigator.clipboard; // A page that is served without TLS has none.
  downloader.addEventListener("click", () => download(repro.dataset.name, script()));
  repro.querySelector(".buttons").hidden = false;
}
form.addEventListener("input", filterByForm);
form.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") opened?.panel.querySelector(".close").click();
});
addEventListener("popstate", filterByAddress);
addEventListener("hashchange", followAddress);
addEventListener("load", followAddress);
form.hidden = false;
filterByAddress();
