// The grid of an op's shapes, coloured by winner.

const MOST_GRID_LINES = 14;

const product = (sizes) => sizes.reduce((a, b) => a * b, 1);

/** The sizes of each operand of a case such as "bf16[64,32] bf16[32,8]:[1,32]". */
const operandsOf = (text) =>
  Array.from(text.matchAll(/\w\[([\d,]*)\]/g), ([, sizes]) =>
    sizes ? sizes.split(",").map(Number) : [],
  );

// The first that matches an op names its dimensions.
const SHAPES = [
  {
    ops: /^(add|b|baddb)?mm$/,
    names: ["M", "N", "K"],
    measure: ([a = [], b = []]) => [a.at(-2), b.at(-1), a.at(-1)],
  },
  {
    ops: /attention/,
    names: ["batch × heads", "query length", "head size"],
    measure: ([query = []]) => [product(query.slice(0, -2)), query.at(-2), query.at(-1)],
  },
  {
    ops: /convolution|batch_norm|group_norm|pool/,
    names: ["channels", "pixels", "batch"],
    measure: ([image = []]) => [image[1], product(image.slice(2)), image[0]],
  },
  {
    ops: /(?:)/,
    names: ["rows", "columns"],
    measure(operands) {
      const largest = operands.reduce((a, b) => (product(b) > product(a) ? b : a), []);
      return [product(largest.slice(0, -1)), largest.at(-1)];
    },
  },
];

const shapeOf = (op) => SHAPES.find(({ ops }) => ops.test(op));

/** The pairs of dimensions that the grid can show, as indices of its rows and columns. */
const viewsOf = (shape) =>
  shape.names.length === 2
    ? [[0, 1]]
    : [
        [0, 1],
        [0, 2],
        [2, 1],
      ];

/** A line for each size if there are few, else for ranges of equal ratio. */
function gridAxis(sizes) {
  const exact = distinct(sizes).sort(ascending);
  if (exact.length <= MOST_GRID_LINES) {
    return { labels: exact.map(String), lineOf: (size) => exact.indexOf(size) };
  }
  const low = Math.floor(Math.log2(exact[0]));
  const octaves = Math.floor(Math.log2(exact.at(-1))) + 1 - low;
  const step = 2 ** Math.ceil(Math.log2(octaves / MOST_GRID_LINES)); // in octaves
  const lineOf = (size) => Math.floor((Math.log2(size) - low) / step);
  const start = (line) => Math.ceil(2 ** (low + line * step));
  const labels = Array.from({ length: lineOf(exact.at(-1)) + 1 }, (_, line) => `${start(line)}+`);
  return { labels, lineOf };
}

function gridCells(cases, shape, [down, across]) {
  const size = (value) => (value >= 1 && Number.isFinite(value) ? value : 1);
  for (const one of cases) one.sizes ??= shape.measure(operandsOf(one.text)).map(size);
  const rows = gridAxis(cases.map((one) => one.sizes[down]));
  const columns = gridAxis(cases.map((one) => one.sizes[across]));
  const rowOf = (one) => rows.lineOf(one.sizes[down]);
  const columnOf = (one) => columns.lineOf(one.sizes[across]);

  const groups = groupBy(cases, (one) => rowOf(one) * columns.labels.length + columnOf(one));
  const cells = Array.from(groups.values(), (group) => ({
    row: rowOf(group[0]),
    column: columnOf(group[0]),
    group,
    winners: [...groupBy(group, (one) => one.winner)].sort(byName),
    ...sumUp(group, () => 1),
  }));
  return { rows, columns, cells };
}

/** A band for each winner of the cell, as high as its share of the cell's cases. */
function bandsOf(cell, x) {
  const height = 0.92;
  let top = cell.row - height / 2;
  return cell.winners.map(([winner, won]) => {
    const bottom = top;
    top += (height * won.length) / cell.group.length;
    return { x, y: [bottom, top], winner, cell };
  });
}

const speedUpsIn = (cells) => ({
  id: "speedUps",
  afterDatasetsDraw(chart) {
    const {
      ctx,
      scales: { x, y },
    } = chart;
    const isNarrow = x.width / chart.data.labels.length < 48;
    ctx.save();
    Object.assign(ctx, { fillStyle: "#fff", textAlign: "center", textBaseline: "middle" });
    ctx.font = `${isNarrow ? 10 : 12}px ${Chart.defaults.font.family}`;
    for (const { row, column, replaced, stockUs, winnerUs } of cells) {
      const text = speedUp(stockUs, winnerUs).slice(0, isNarrow ? 4 : undefined);
      if (replaced > 0) ctx.fillText(text, x.getPixelForValue(column), y.getPixelForValue(row));
    }
    ctx.restore();
  },
});

function drawShapeGrid(canvas, cases, shape, view, colourOf) {
  const { rows, columns, cells } = gridCells(cases, shape, view);
  const bands = cells.flatMap((cell) => bandsOf(cell, columns.labels[cell.column]));
  const datasets = [...groupBy(bands, (band) => band.winner)]
    .sort(byName)
    .map(([winner, data]) => ({
      label: shortened(winner),
      data,
      backgroundColor: colourOf(winner),
      grouped: false,
      categoryPercentage: 1,
      barPercentage: 0.94,
    }));

  const title = (text) => ({ display: true, text });
  return new Chart(canvas, {
    type: "bar",
    data: { labels: columns.labels, datasets },
    plugins: [speedUpsIn(cells)],
    options: {
      scales: {
        x: {
          title: title(shape.names[view[1]]),
          grid: { display: false },
          ticks: { autoSkip: false },
        },
        y: {
          title: title(shape.names[view[0]]),
          min: -0.5,
          max: rows.labels.length - 0.5,
          grid: { display: false },
          afterBuildTicks: (axis) => (axis.ticks = rows.labels.map((_, value) => ({ value }))),
          ticks: { autoSkip: false, callback: (line) => rows.labels[line] },
        },
      },
      plugins: {
        tooltip: {
          displayColors: false,
          callbacks: {
            title: ([
              {
                raw: {
                  cell: { group },
                },
              },
            ]) => (group.length === 1 ? group[0].text : counted(group.length, "case")),
            label: ({
              raw: {
                cell: { winners, stockUs, winnerUs },
              },
            }) => [
              ...winners.map(
                ([name, won]) => `${shortened(name)} wins ${counted(won.length, "case")}`,
              ),
              `${speedUp(stockUs, winnerUs)} as fast as stock`,
            ],
          },
        },
      },
    },
  });
}
