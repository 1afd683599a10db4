// Sorts a table by a column when its heading is clicked.
for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const direction = heading.ariaSort === "ascending" ? -1 : 1;
    for (const cell of heading.parentNode.cells) cell.ariaSort = null;
    heading.ariaSort = direction > 0 ? "ascending" : "descending";

    const compareCells = (a, b) => {
      const [x, y] = [a.dataset.value, b.dataset.value];
      if (x === undefined) return direction * a.textContent.localeCompare(b.textContent);
      // Undefined values sort last in both directions.
      return x === "" || y === "" ? (x === "") - (y === "") : direction * (x - y);
    };
    const body = heading.closest("table").tBodies[0];
    const index = heading.cellIndex;
    body.append(...[...body.rows].sort((a, b) => compareCells(a.cells[index], b.cells[index])));
  });
}
