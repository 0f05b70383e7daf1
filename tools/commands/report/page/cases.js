// The tuned cases, and sums over them. Every time is the device's, in microseconds per call.

const STOCK = "stock";

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

const ascending = (a, b) => a - b;
const byName = ([a], [b]) => a.localeCompare(b);
const distinct = (values) => [...new Set(values)];

/** That of the first floating-point operand, else of the first one. */
const dtypeOf = (text) =>
  (/\b(b?f\d+\w*)\[/.exec(text) ?? /\b(\w+)\[/.exec(text))?.[1] ?? "unknown";

/** Tells GPUs of one name apart only by what differs between them. */
function labelGpus(cases) {
  for (const [name, group] of groupBy(cases, (one) => one.gpuName)) {
    const varies = (field) => group.some((one) => one[field] !== group[0][field]);
    const [bySize, byTorch] = [varies("processors"), varies("torch")];
    for (const one of group) {
      one.gpu =
        name + (bySize ? ` ×${one.processors}` : "") + (byTorch ? `, torch ${one.torch}` : "");
    }
  }
}

/** The inverse of page_data() in data.cpp. */
function readCases({ rows, names }) {
  const cases = rows.map((row) => {
    const [gpu, processors, torch, op, text, winner, us, rate, flops, bytes, floorUs] = row;
    const [times, rejections] = row.slice(-2);
    const stockUs = times.find(([name]) => names[name] === STOCK)?.[1] ?? 0;
    // Without both times, nothing can be said to be won.
    const winnerUs = stockUs > 0 && us > 0 ? us : stockUs;
    return {
      gpuName: names[gpu],
      gpu: "",
      processors,
      torch: names[torch],
      op: names[op],
      text,
      dtype: dtypeOf(text),
      winner: names[winner],
      rate,
      flops,
      bytes,
      stockUs,
      winnerUs,
      floorUs,
      leftUs: floorUs > 0 ? Math.max(0, winnerUs - floorUs) : 0,
      times: times.map(([name, time]) => ({ implementation: names[name], us: time })),
      rejections: rejections.map(([name, why]) => ({ candidate: names[name], reason: names[why] })),
    };
  });
  labelGpus(cases);
  return cases;
}

function sumUp(cases, weightOf) {
  const sum = { cases: cases.length, replaced: 0, rejected: 0, stockUs: 0, winnerUs: 0, leftUs: 0 };
  for (const one of cases) {
    const weight = weightOf(one);
    sum.replaced += one.winner === STOCK ? 0 : 1;
    sum.rejected += one.rejections.length;
    sum.stockUs += weight * one.stockUs;
    sum.winnerUs += weight * one.winnerUs;
    sum.leftUs += weight * one.leftUs;
  }
  return { ...sum, wonUs: sum.stockUs - sum.winnerUs };
}

/** A function from an implementation of these cases to its colour. */
function paletteFor(cases) {
  const colours = ["#2f6fde", "#d9602a", "#12907f", "#9553c9", "#c93a78", "#9a7b0a", "#1590b8"];
  const names = new Set();
  for (const one of cases) {
    names.add(one.winner);
    for (const { implementation } of one.times) names.add(implementation);
  }
  names.delete(STOCK);
  const chosen = new Map([...names].sort().map((name, i) => [name, colours[i % colours.length]]));
  return (name) => chosen.get(name) ?? "#7d8696";
}
