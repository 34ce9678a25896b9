// Draws each element with `data-chart`, and again when its data, its width or the theme changes.

const HEIGHT = 260;
const UNITS = [["s", 1], ["ms", 1e-3], ["µs", 1e-6], ["ns", 1e-9]];

const style = () => getComputedStyle(document.body);
const colour = (name) => style().getPropertyValue(`--${name}`);
const unitFor = (seconds) => UNITS.find(([, size]) => seconds >= size) ?? UNITS.at(-1);
const digits = (value) => value.toLocaleString("en", { maximumSignificantDigits: 4 });
const withUnit = (unit) => (_, value) => (value == null ? "–" : `${digits(value)} ${unit}`);

function axis(label, options) {
  const font = `12px ${style().fontFamily}`;
  const lines = { stroke: colour("line"), width: 1 };
  const text = { label, font, labelFont: font, labelSize: 22, stroke: colour("muted") };
  return { ...text, grid: lines, ticks: { ...lines, size: 4 }, ...options };
}

function latency({ points, default: usual, budget }) {
  const [unit, size] = unitFor(Math.min(...points.map(([, seconds]) => seconds)));
  const value = withUnit(unit);
  const data = [points.map(([elapsed]) => elapsed), points.map(([, seconds]) => seconds / size)];
  const paths = uPlot.paths.stepped({ align: 1 });
  const series = [
    { label: "Tuning time", value: withUnit("s") },
    { label: "Latency", stroke: colour("accent"), width: 2, paths, value, points: { size: 5 } },
  ];
  if (usual) {
    data.push(points.map(() => usual / size));
    const look = { stroke: colour("muted"), dash: [5, 5], points: { show: false } };
    series.push({ label: "Default schedules", value, ...look });
  }
  const x = { time: false, range: [0, Math.max(data[0].at(-1), budget, 1)] };
  const y = { range: (_, least, most) => uPlot.rangeNum(0.98 * least, 1.02 * most, 0.1, true) };
  const axes = [axis("Tuning time, s", { size: 28 }), axis(`Latency, ${unit}`)];
  return [{ series, axes, scales: { x, y }, cursor: { drag: { x: false } } }, data];
}

// Thousands of circles in one path are slow to fill. Squares, one by one, are not.
function dots(fill, heightOf) {
  return (plot, index, first, last) => {
    const [numbers, values] = [plot.data[0], plot.data[index]];
    const { left, width } = plot.bbox;
    const few = last - first < 500;
    const side = (few ? 6 : 3) * uPlot.pxRatio;
    const context = plot.ctx;
    context.save();
    context.fillStyle = fill;
    for (let n = first; n <= last; n++) {
      const x = plot.valToPos(numbers[n], "x", true);
      if (values[n] == null || x < left || x > left + width) continue;
      const y = heightOf(plot, values[n]);
      if (few) {
        context.beginPath();
        context.arc(x, y, side / 2, 0, 2 * Math.PI);
        context.fill();
      } else context.fillRect(Math.round(x - side / 2), Math.round(y - side / 2), side, side);
    }
    context.restore();
    return null;
  };
}

function trials({ seconds, ids }) {
  const timed = seconds.filter(Boolean);
  const least = timed.reduce((a, b) => Math.min(a, b), timed[0] ?? 1);
  const most = timed.reduce((a, b) => Math.max(a, b), least);
  const [unit, size] = unitFor(least);
  const times = seconds.map((each) => (each ? each / size : null));
  let best = null;
  const bests = times.map((time) => (best = time == null ? best : Math.min(best ?? time, time)));
  const data = [seconds.map((_, n) => n + 1), times, bests];
  const value = withUnit(unit);
  const bare = { points: { show: false } };
  const paths = dots(colour("dot"), (plot, time) => plot.valToPos(time, "y", true));
  const steps = uPlot.paths.stepped({ align: 1 });
  const series = [
    { label: "Trial", value: (_, number) => number ?? "–" },
    { label: "Time", stroke: colour("dot"), fill: colour("dot"), paths, value, ...bare },
    { label: "Best so far", stroke: colour("accent"), width: 2, paths: steps, value, ...bare },
  ];
  if (seconds.includes(null)) {
    // A failure has no time, so it goes above the plot.
    data.push(seconds.map((each) => (each == null ? 1 : null)));
    const paths = dots(colour("bad"), (plot) => plot.bbox.top - 5 * uPlot.pxRatio);
    const look = { stroke: colour("bad"), fill: colour("bad"), paths, ...bare };
    series.push({ label: "Failed", scale: "failed", value: (_, is) => (is ? "yes" : "–"), ...look });
  }

  // A few slow trials would else flatten all the rest.
  const wide = most > 4 * least;
  const range = [(0.93 * least) / size, (1.07 * most) / size];
  const decades = () => {
    const step = most > 500 * least ? [1] : [1, 2, 5];
    const all = [...Array(14).keys()].flatMap((n) => step.map((each) => each * 10 ** (n - 1)));
    return all.filter((tick) => range[0] <= tick && tick <= range[1]);
  };
  const ticks = wide ? { splits: decades, filter: (_, all) => all } : {};
  const label = `Time, ${unit}${wide ? " (log scale)" : ""}`;
  const whole = [...Array(8).keys()].flatMap((n) => [1, 2, 5].map((each) => each * 10 ** n));
  const axes = [
    axis("Trial", { size: 28, incrs: whole }),
    axis(label, { ...ticks, values: (_, all) => all.map(digits) }),
  ];
  const x = { time: false, range: (_, from, to) => [from - 0.5, to + 0.5] };
  const scales = { x, y: { distr: wide ? 3 : 1, range }, failed: { range: [0, 1] } };
  return [{ series, axes, scales, hooks: { ready: [(plot) => openOnClick(plot, ids)] } }, data];
}

function openOnClick(plot, ids) {
  let pressed;
  plot.over.addEventListener("mousedown", (event) => (pressed = event.clientX));
  plot.over.addEventListener("click", (event) => {
    const { idx, left, top } = plot.cursor;
    if (Math.abs(event.clientX - pressed) > 2 || idx == null) return;
    // Many trials may share a column of pixels, so the nearest in both directions is taken.
    const [numbers, times] = plot.data;
    const distances = numbers.map((number, n) => {
      const y = times[n] == null ? 0 : plot.valToPos(times[n], "y");
      return Math.hypot(plot.valToPos(number, "x") - left, y - top);
    });
    const nearest = distances.reduce((a, b) => Math.min(a, b));
    if (nearest < 8) location.assign(`../records/${ids[distances.indexOf(nearest)]}`);
  });
}

const widths = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.plot.width !== target.clientWidth) {
      target.plot.setSize({ width: target.clientWidth, height: HEIGHT });
    }
  }
});

function draw() {
  for (const place of document.querySelectorAll("[data-chart]")) {
    const wanted = document.documentElement.dataset.theme + place.dataset.chart;
    if (place.drawn === wanted) continue;
    const [options, data] = { latency, trials }[place.dataset.kind](JSON.parse(place.dataset.chart));
    const size = { width: place.clientWidth, height: HEIGHT, padding: [14, 22, 0, 0] };
    place.plot?.destroy();
    place.plot = new uPlot({ ...size, ...options }, data, place);
    place.drawn = wanted;
    widths.observe(place);
  }
}

draw();
addEventListener("patched", draw);
addEventListener("themed", draw);
