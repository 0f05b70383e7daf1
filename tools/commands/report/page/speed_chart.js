// Each implementation's speed against the size of a case, under the hardware's ceiling.

// Below this many FLOPs a byte, memory sets the pace.
const COMPUTE_BOUND_INTENSITY = 10;
const MOST_DOTS = 800;
const SIZE_RANGES = 12;
const BACKDROP = { borderWidth: 4, order: 1 };

const middleOf = (values) => Float64Array.from(values).sort()[values.length >> 1];

const extentOf = (points) =>
  [Math.min, Math.max].map((pick) => points.reduce((most, { x }) => pick(most, x), points[0].x));

/** Consecutive ranges of sizes, equally wide on a logarithmic axis. */
function bySize(points) {
  const [least, most] = extentOf(points);
  const width = Math.max((Math.log2(most) - Math.log2(least)) / SIZE_RANGES, 0.5);
  return [...groupBy(points, ({ x }) => Math.floor(Math.log2(x) / width))]
    .sort((a, b) => a[0] - b[0])
    .map(([, range]) => range);
}

const medianLine = (points) =>
  bySize(points).map((range) => ({
    x: middleOf(range.map(({ x }) => x)),
    y: middleOf(range.map(({ y }) => y)),
  }));

/** The most that any case of up to each size could reach, since ceilings differ by shape and dtype. */
function ceilingLine(points) {
  const line = [];
  const sorted = points.toSorted((a, b) => a.x - b.x);
  for (const point of sorted) {
    if (line.length === 0 || point.y > 1.01 * line.at(-1).y) line.push(point);
  }
  return [...line, { x: sorted.at(-1).x, y: line.at(-1).y }];
}

function sampleOf(points) {
  const stride = Math.ceil(points.length / MOST_DOTS);
  return points.filter((_, i) => i % stride === 0);
}

/** Null if no case says how much work it is. */
function drawSpeedChart(canvas, allCases, colourOf) {
  const known = allCases.filter((one) => one.bytes > 0 && one.times.length > 0);
  if (known.length === 0) return null;
  const inFlops = middleOf(known.map((one) => one.flops / one.bytes)) > COMPUTE_BOUND_INTENSITY;
  const [field, unit] = inFlops ? ["flops", "FLOP"] : ["bytes", "B"];
  const cases = known.filter((one) => one[field] > 0);
  const point = (one, us) => ({ x: one[field], y: (1e6 * one[field]) / us, one, us });

  const readings = cases.flatMap((one) =>
    one.times.map(({ implementation, us }) => ({ implementation, ...point(one, us) })),
  );
  const datasets = [...groupBy(readings, (reading) => reading.implementation)]
    .sort(byName)
    .flatMap(([name, points]) => {
      const [label, colour] = [shortened(name), colourOf(name)];
      const isCrowded = points.length > 100;
      return [
        // Stock's line is wider and lies behind, so that one that equals it does not hide it.
        { ...lineStyle(colour), label, data: medianLine(points), ...(name === STOCK && BACKDROP) },
        {
          label,
          data: sampleOf(points),
          isDots: true,
          order: 2,
          backgroundColor: colour + (isCrowded ? "50" : "b0"),
          borderWidth: 0,
          pointRadius: isCrowded ? 2 : 3.5,
        },
      ];
    });
  const gpus = groupBy(
    cases.filter((one) => one.floorUs > 0),
    (one) => one.gpu,
  );
  for (const [gpu, group] of gpus) {
    datasets.push({
      ...lineStyle(themeColour("text")),
      label: gpus.size === 1 ? "ceiling" : `ceiling of ${shortened(gpu)}`,
      data: ceilingLine(group.map((one) => point(one, one.floorUs))),
      backgroundColor: "transparent",
      borderWidth: 1.5,
      borderDash: [3 + 4 * (datasets.length % gpus.size), 3],
    });
  }
  const options = speedOptions(unit, ...extentOf(readings));
  return new Chart(canvas, { type: "scatter", data: { datasets }, options });
}

function lineStyle(colour) {
  return {
    showLine: true,
    borderColor: colour,
    backgroundColor: colour,
    borderWidth: 2,
    pointRadius: 0,
    pointHoverRadius: 0,
    pointHitRadius: 0,
  };
}

/** Round numbers between the two: the powers of ten, and more if those are few. */
function roundSizes(min, max) {
  const [first, last] = [Math.floor(Math.log10(min)), Math.ceil(Math.log10(max))];
  const factors = max / min > 300 ? [1] : [1, 2, 5];
  const powers = Array.from({ length: last - first + 1 }, (_, i) => 10 ** (first + i));
  const sizes = powers.flatMap((power) => factors.map((factor) => factor * power));
  return sizes.filter((size) => size >= min && size <= max);
}

function speedOptions(unit, leastSize, mostSize) {
  const [min, max] = [leastSize / 1.6, mostSize * 1.6];
  /** A legend's entry stands for an implementation's line and its dots. */
  function toggle(_, { text, hidden }, { chart }) {
    for (const [i, { label }] of chart.data.datasets.entries()) {
      if (label === text) chart.setDatasetVisibility(i, hidden);
    }
    chart.update();
  }
  return {
    scales: {
      x: {
        type: "logarithmic",
        title: {
          display: true,
          text: unit === "B" ? "bytes moved by a call" : "arithmetic of a call",
        },
        min,
        max,
        afterBuildTicks: (axis) => (axis.ticks = roundSizes(min, max).map((value) => ({ value }))),
        ticks: { maxRotation: 0, autoSkipPadding: 12, callback: (value) => amount(value, unit) },
      },
      y: {
        beginAtZero: true,
        ticks: { maxTicksLimit: 7, callback: (value) => amount(value, `${unit}/s`) },
      },
    },
    plugins: {
      legend: {
        onClick: toggle,
        labels: {
          filter: ({ datasetIndex }, { datasets }) => !datasets[datasetIndex].isDots,
          sort: (a, b) => a.datasetIndex - b.datasetIndex,
        },
      },
      tooltip: {
        // Dots of other cases may lie under the pointer too.
        filter: ({ raw }, _, items) =>
          raw.one && raw.one === items.find((item) => item.raw.one).raw.one,
        callbacks: {
          title: ([item]) => item?.raw.one.text,
          label: ({ dataset, raw }) =>
            `${dataset.label}: ${duration(raw.us)}, ${amount(raw.y, `${unit}/s`)}`,
        },
      },
    },
  };
}
