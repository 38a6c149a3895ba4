const form = document.getElementById("filter");
const FAILING = ["fail", "crash", "timeout", "error"];

const rows = [...document.querySelectorAll("#grid .requirement")].map((element) => {
  const cells = [...element.querySelectorAll(".cell")];
  const statuses = cells.flatMap((cell) => cell.dataset.statuses.split(","));
  const panels = cells.map((cell) => document.getElementById(cell.hash.slice(1)));
  const names = panels.flatMap((panel) => [...panel.querySelectorAll("summary code, li code, p")]);
  return {
    element,
    area: element.parentElement.dataset.area,
    words: [element.cells[0], ...names].map((part) => part.textContent).join(" ").toLowerCase(),
    unmet: statuses.some((status) => status !== "pass"),
    failing: statuses.some((status) => FAILING.includes(status)),
    uneven: new Set(cells.map((cell) => cell.className)).size > 1,
  };
});

function filter() {
  const { words, area, show, count } = form.elements;
  const wanted = words.value.toLowerCase().split(/\s+/);
  for (const row of rows) {
    row.element.hidden = !(
      wanted.every((word) => row.words.includes(word)) &&
      (!area.value || row.area === area.value) &&
      (!show.value || row[show.value])
    );
  }
  for (const group of document.querySelectorAll("#grid tbody")) {
    group.hidden = !group.querySelector(".requirement:not([hidden])");
  }
  count.value = `${rows.filter((row) => !row.element.hidden).length} of ${rows.length} requirements`;
}

form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") document.querySelector(".panel:target .close")?.click();
});
form.hidden = false;
filter();
