// Sort by a click on a heading, filter by words, and show a page at a time. Without this, the first page shows.
for (const box of document.querySelectorAll(".browse")) {
  const body = box.querySelector("tbody"), rows = [...body.rows], page = Number(box.dataset.page);
  const [search, more, count] = ["input", "button", "output"].map(name => box.querySelector(name));
  const texts = new Map(rows.map(row => [row, [...row.cells].map(cell => cell.textContent).join(" ").toLowerCase()]));
  const collator = new Intl.Collator(undefined, {numeric: true});
  let shown = page;

  function show() {
    const words = search.value.toLowerCase().split(/\s+/);
    const found = rows.filter(row => words.every(word => texts.get(row).includes(word)));
    body.replaceChildren(...found.slice(0, shown));
    for (const row of body.rows) row.hidden = false;
    count.value = `${body.rows.length} of ${found.length.toLocaleString("en")} rows`;
    more.hidden = found.length <= shown;
  }

  function compare(a, b, sign) {
    if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent;
    const [x, y] = [a, b].map(cell => Number(cell.dataset.value));
    return sign * (Number.isNaN(x) || Number.isNaN(y) ? collator.compare(a.textContent, b.textContent) : (x > y) - (x < y));
  }

  const headings = [...box.querySelectorAll("th")];
  headings.forEach((heading, column) => {
    heading.tabIndex = 0;
    heading.onkeydown = event => event.key === "Enter" && heading.click();
    heading.onclick = () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      rows.sort((a, b) => compare(a.cells[column], b.cells[column], sign));
      show();
    };
  });
  search.oninput = () => { shown = page; show(); };
  more.onclick = () => { shown *= 3; show(); };
  show();
}
