// The filters, and what they show.

const FILTERS = ["gpu", "op", "dtype"];
const MOST_JOB_ROWS = 10;
const MOST_OP_ROWS = 200;
const MOST_CASE_ROWS = 10;
const MOST_REJECTION_ROWS = 100;

const data = JSON.parse(byId("data").textContent);
const allCases = readCases(data);
const choices = new Map(
  FILTERS.map((name) => [name, distinct(allCases.map((one) => one[name])).sort()]),
);
let focusedOp = null;
let charts = [];

const isByRate = () => byId("weight").value === "rate";

function filteredCases() {
  return FILTERS.reduce((cases, name) => {
    const index = byId(name).selectedIndex;
    const wanted = choices.get(name)[index - 1];
    return index === 0 ? cases : cases.filter((one) => one[name] === wanted);
  }, allCases);
}

const ratio = (speedup) => speedUp(speedup, 1);
const measured = ({ speedup, uncertainty }) =>
  speedup > 0 ? `${ratio(speedup)} ± ${uncertainty.toFixed(2)}` : "–";

function showJobs() {
  byId("jobs-card").hidden = data.jobs.length === 0;
  byId("jobs").replaceChildren(
    table(data.jobs.slice(0, MOST_JOB_ROWS), [
      ["Job", "prose", ({ program, host }) => `${program} on ${host}`],
      ["As of", "prose", ({ written }) => new Date(written).toLocaleString()],
      ["Speed", "figure", measured],
      ["What it found", "prose", ({ verdict }) => verdict],
    ]),
  );
}

function showHeadline(sum) {
  const job = data.jobs.find(({ speedup }) => speedup > 0);
  const note = job && `± ${job.uncertainty.toFixed(2)}, in ${shortened(job.program)}`;
  const tiles = [
    ["Measured speed", job ? ratio(job.speedup) : "–", note ?? "no job has measured it"],
    ["Won", percent(sum.wonUs, sum.stockUs), "of the tuned ops' time, by trials"],
    ["Left to win, at most", percent(sum.leftUs, sum.stockUs), "of the tuned ops' time"],
    ["Tuned cases", whole(sum.cases), `${whole(sum.replaced)} faster than stock`],
    ["Rejected candidates", whole(sum.rejected), "they never serve"],
  ];
  byId("headline").replaceChildren(
    ...tiles.map(([title, figure, note]) =>
      element(
        "div",
        "",
        element("dt", "", title),
        element("dd", "", figure, element("small", "", note)),
      ),
    ),
  );
}

function bar({ wonUs, leftUs, winnerUs }, longestUs) {
  const parts = Object.entries({ won: wonUs, left: leftUs, floor: winnerUs - leftUs });
  const segments = parts.map(([className, us]) => {
    const segment = element("span", className);
    segment.style.width = `${(100 * Math.max(0, us)) / longestUs}%`;
    return segment;
  });
  return element("div", "bar", ...segments);
}

function showOps(ops) {
  const longestUs = ops.reduce((most, { sum }) => Math.max(most, sum.stockUs, sum.winnerUs), 0);
  const rows = table(ops, [
    ["Op", "name", ({ name }) => element("button", "", name)],
    ["Stock's time", "wide", ({ sum }) => bar(sum, longestUs)],
    ["Won", "figure", ({ sum }) => duration(sum.wonUs)],
    ["Left to win", "figure", ({ sum }) => duration(sum.leftUs)],
    ["Speed", "figure", ({ sum }) => speedUp(sum.stockUs, sum.winnerUs)],
    ["Cases", "figure", ({ sum }) => whole(sum.cases)],
    ["Rejected", "figure", ({ sum }) => (sum.rejected > 0 ? whole(sum.rejected) : "–")],
  ]);
  const rowOf = new Map(ops.map((op, i) => [op, rows.tBodies[0].rows[i]]));
  const focus = (chosen) => {
    for (const [op, row] of rowOf) row.classList.toggle("chosen", op === chosen);
    showOp(chosen);
  };
  for (const [op, row] of rowOf) {
    row.addEventListener("click", () => {
      focusedOp = op.name;
      focus(op);
      byId("grid").scrollIntoView({ block: "nearest", behavior: "smooth" });
    });
  }
  byId("ops").replaceChildren(rows);
  focus(ops.find(({ name }) => name === focusedOp) ?? ops[0]);
}

function showCharts(name, cases, colourOf) {
  const shape = shapeOf(name);
  const views = viewsOf(shape);
  const axes = byId("axes");
  axes.replaceChildren(
    ...views.map((view) => new Option(view.map((i) => shape.names[i]).join(" by "))),
  );
  axes.hidden = views.length === 1;
  axes.onchange = () => {
    for (const chart of charts) chart?.destroy();
    charts = [
      drawShapeGrid(byId("grid"), cases, shape, views[axes.selectedIndex], colourOf),
      drawSpeedChart(byId("speed"), cases, colourOf),
    ];
  };
  axes.onchange();
  byId("speed-note").textContent = charts[1]
    ? "A dot is an implementation on one case; a line is their median."
    : "These records do not say how much work their cases are.";
}

function showCases(cases, weightOf, colourOf) {
  const left = (one) => weightOf(one) * one.leftUs;
  const cost = (one) => weightOf(one) * one.winnerUs;
  const sorted = cases.toSorted((a, b) => left(b) - left(a) || cost(b) - cost(a));
  const winner = (one) => {
    const swatch = element("i", "");
    swatch.style.background = colourOf(one.winner);
    return element("span", "", swatch, one.winner);
  };
  const hasSeveralGpus = cases.some((one) => one.gpu !== cases[0].gpu);
  byId("cases").replaceChildren(
    table(sorted.slice(0, MOST_CASE_ROWS), [
      ["Case", "code", (one) => one.text],
      ...(hasSeveralGpus ? [["GPU", "name", (one) => one.gpu]] : []),
      ["Winner", "name", winner],
      ["Stock", "figure", (one) => duration(one.stockUs)],
      ["Now", "figure", (one) => duration(one.winnerUs)],
      ["At the ceiling", "figure", (one) => duration(one.floorUs)],
      ["Speed", "figure", (one) => speedUp(one.stockUs, one.winnerUs)],
      ["Calls a second", "figure", (one) => (one.rate > 0 ? digits(one.rate) : "–")],
      ["Left to win", "figure", (one) => duration(left(one))],
    ]),
  );
}

function showRejections(cases) {
  const all = cases.flatMap((one) => one.rejections.map((rejection) => ({ ...rejection, one })));
  const shown = all.slice(0, MOST_REJECTION_ROWS);
  byId("rejections-note").textContent =
    all.length === 0
      ? "No candidate was rejected."
      : `${counted(all.length, "candidate")} failed validation or failed to run.` +
        (shown.length < all.length ? ` These are the first ${shown.length}.` : "");
  const rows = table(shown, [
    ["Candidate", "prose", ({ candidate }) => candidate],
    ["Case", "code", ({ one }) => one.text],
    ["Reason", "prose", ({ reason }) => reason],
  ]);
  byId("rejections").replaceChildren(all.length > 0 ? rows : "");
}

const weigher = () => (isByRate() ? (one) => one.rate : () => 1);

function showOp({ name, cases }) {
  // From all of the op's cases, so that a filter changes no colour.
  const colourOf = paletteFor(allCases.filter((one) => one.op === name));
  byId("focus").textContent = name;
  showCharts(name, cases, colourOf);
  showCases(cases, weigher(), colourOf);
  showRejections(cases);
}

function describeBasis(cases) {
  const unrated = cases.filter((one) => one.rate === 0).length;
  const basis = isByRate()
    ? "Device time per second, added up over all the jobs that tuned these cases."
    : "Device time over one call of each case.";
  const gap =
    isByRate() && unrated > 0 ? ` Left out: ${counted(unrated, "case")} without a call rate.` : "";
  return `Estimated from trials. ${basis}${gap} Choose an op for its details.`;
}

function show() {
  const cases = filteredCases();
  byId("results").hidden = cases.length === 0;
  byId("empty").hidden = cases.length > 0;
  if (cases.length === 0) {
    byId("empty").textContent =
      allCases.length > 0
        ? "No tuned case matches these filters."
        : "The cache holds no tuned case yet. Run a job with: simmer run -- python train.py";
    return;
  }
  const weightOf = weigher();
  const ops = Array.from(
    groupBy(cases, (one) => one.op),
    ([name, group]) => ({
      name,
      cases: group,
      sum: sumUp(group, weightOf),
    }),
  ).sort((a, b) => b.sum.wonUs + b.sum.leftUs - a.sum.wonUs - a.sum.leftUs);
  showHeadline(sumUp(cases, weightOf));
  byId("basis").textContent = describeBasis(cases);
  showOps(ops.slice(0, MOST_OP_ROWS));
}

function applyTheme() {
  Chart.defaults.color = themeColour("faint");
  Chart.defaults.borderColor = themeColour("line");
  show();
}

function start() {
  showJobs();
  Object.assign(Chart.defaults, { animation: false, maintainAspectRatio: false });
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  Chart.defaults.plugins.legend.position = "bottom";
  Object.assign(Chart.defaults.plugins.legend.labels, { boxWidth: 10, boxHeight: 10 });

  for (const [name, values] of choices) {
    for (const value of ["all", ...values]) byId(name).add(new Option(value));
    byId(name).selectedIndex = values.length === 1 ? 1 : 0;
  }
  const rated = allCases.filter((one) => one.rate > 0).length;
  byId("weight").value = 2 * rated >= allCases.length ? "rate" : "once";
  byId("filters").addEventListener("change", show);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", applyTheme);
  applyTheme();
}

start();
