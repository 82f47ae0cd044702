// MLflow shows a page in a sandboxed frame, which may not navigate, even to one of its own sections.
if (window !== window.top) {
  const loaded = new Promise((resolve) => window.addEventListener("load", resolve));
  document.addEventListener("click", async (event) => {
    const link = event.target.closest('a[href^="#"]');
    if (!link) return;
    event.preventDefault();
    await loaded; // the links show before their sections exist, and each picture that loads moves those below it
    const section = document.getElementById(decodeURIComponent(link.hash.slice(1)));
    // scrollIntoView would move the page around the frame too.
    window.scrollBy(0, section.getBoundingClientRect().top);
    section.focus({ preventScroll: true });
  });
}

const MISSING = /^(|[–—-]|nan|None)$/;
const NUMBER = /^[<>≈~±]?\s?([+-]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?:e[+-]?\d+)?)(?=$|[\s%×])/;
const collator = new Intl.Collator(undefined, { numeric: true });

function sortKey(cell) {
  const text = cell.textContent.trim();
  const number = NUMBER.exec(text.replaceAll("−", "-"));
  return { text, missing: MISSING.test(text), number: number ? Number(number[1].replaceAll(",", "")) : null };
}

// Numbers come before text, and missing values stay last in both directions.
function compare(a, b, direction) {
  if (a.missing || b.missing) return a.missing - b.missing;
  if (a.number === null && b.number === null) return direction * collator.compare(a.text, b.text);
  if (a.number === null || b.number === null) return a.number === null ? 1 : -1;
  return direction * (a.number - b.number);
}

function makeSortable(table) {
  const headers = [...table.tHead.rows[0].cells];
  const rows = [...table.tBodies[0].rows];
  headers.forEach((header, column) => {
    if (!header.querySelector("button")) return;
    header.addEventListener("click", () => {
      // A third click brings back the page's own order.
      const order = { none: "ascending", ascending: "descending" }[header.getAttribute("aria-sort") ?? "none"];
      const keyed = rows.map((row) => ({ row, key: sortKey(row.cells[column]) }));
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      if (order) {
        header.setAttribute("aria-sort", order);
        keyed.sort((a, b) => compare(a.key, b.key, order === "ascending" ? 1 : -1));
      }
      keyed.forEach(({ row }) => table.tBodies[0].append(row));
    });
  });
}

document.addEventListener("DOMContentLoaded", () => document.querySelectorAll("table").forEach(makeSortable));
