// Numbers as text, and text as elements. Names from a cache reach the page only as text nodes.

const byId = (id) => document.getElementById(id);
const themeColour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (part, total) => (total > 0 ? `${((100 * part) / total).toFixed(1)}%` : "–");
const speedUp = (stockUs, us) => (us > 0 ? `${(stockUs / us).toFixed(2)}×` : "–");
const shortened = (name) => (name.length > 32 ? `${name.slice(0, 31)}…` : name);

/** `units` rise by factors of 1000. */
function scaled(value, units) {
  let step = 0;
  while (step < units.length - 1 && Math.abs(value) / 1000 ** step >= 999.5) step++;
  return `${digits(value / 1000 ** step)} ${units[step]}`;
}

const duration = (us) => (us === 0 ? "–" : scaled(us, ["µs", "ms", "s"]));
const amount = (value, unit) =>
  scaled(
    value,
    ["", "k", "M", "G", "T", "P"].map((prefix) => prefix + unit),
  );

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

/** Each column is [title, class, a function from an item to text or an element]. */
function table(items, columns) {
  const titles = columns.map(([title, className]) => element("th", className, title));
  const row = (item) =>
    element(
      "tr",
      "",
      ...columns.map(([, className, show]) => element("td", className, show(item))),
    );
  return element(
    "table",
    "",
    element("thead", "", element("tr", "", ...titles)),
    element("tbody", "", ...items.map(row)),
  );
}
