// The fleet, one asset's alarms, and its charts. Names from the file are only ever set as text.

const MOST_ROWS = 1000;
const FEWEST_BUCKETS_SHOWN = 20;
const data = JSON.parse(document.getElementById("data").textContent);
const units = new Map(data.units);
const $ = (selector) => document.querySelector(selector);
// Swedish dates are ISO 8601.
const clock = new Intl.DateTimeFormat("sv-SE", { timeZone: data.zone, dateStyle: "short", timeStyle: "medium" });
const timeText = (seconds) => clock.format(seconds * 1000);

let trace, view, charts = [];
const onScreen = new Set();
const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting) onScreen.add(target.chart);
    else onScreen.delete(target.chart);
    if (isIntersecting) target.chart.draw(view);
  }
}, { rootMargin: "1500px" });

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const cell = (content, className = "") => element("td", { className }, content);
const link = (text, onclick) => element("button", { type: "button", onclick }, text);

function unpack(text, Kind, length) {
  const binary = atob(text), bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  const all = new Kind(bytes.buffer), size = length ?? all.length / 2;
  return Array.from({ length: all.length / size }, (_, i) => all.subarray(i * size, (i + 1) * size));
}

const negated = (series) => series.map((value) => -value);

function readTrace(asset) {
  const [negativeFirst, last] = unpack(asset.times, Float64Array), first = negated(negativeFirst);
  const [severity, wasLearning, ...signals] = unpack(asset.series, Float32Array, last.length);
  const steps = last.map((time, i) => time - last[i - 1]).filter((step) => step > 0).sort();
  const start = first.reduce((a, b) => Math.min(a, b)), end = last.reduce((a, b) => Math.max(a, b));
  const learning = [];
  wasLearning.forEach((flag, i) => {
    if (flag && wasLearning[i - 1]) learning.at(-1)[1] = last[i];
    else if (flag) learning.push([first[i], last[i]]);
  });
  return {
    first, last, severity, signals, learning,
    spacing: steps[steps.length >> 1] ?? 1,
    whole: [start, Math.max(end, start + 1)],
    alarms: asset.alarms.map(([raised, cleared]) => [raised, cleared ?? end]),
    escalations: asset.escalations.map(([time]) => [time, time]),
    faults: asset.faults,
  };
}

function zoom(from, to) {
  const room = Math.max(FEWEST_BUCKETS_SHOWN * trace.spacing - (to - from), 0) / 2;
  view = [Math.max(from - room, trace.whole[0]), Math.min(to + room, trace.whole[1])];
  $("#everything").disabled = view[0] === trace.whole[0] && view[1] === trace.whole[1];
  redraw();
}

function redraw(selection) {
  for (const chart of onScreen) chart.draw(view, selection);
}

function showValuesAt(time) {
  const distance = (i) => Math.max(trace.first[i] - time, time - trace.last[i]);
  const i = trace.first.reduce((best, _, at) => (distance(at) < distance(best) ? at : best), 0);
  const span = (low, high) => (low === high ? figureOf(low) : `${figureOf(low)} to ${figureOf(high)}`);
  for (const { series, readout } of charts) {
    const value = Number.isNaN(series.high[i]) ? "none" : span(series.low[i], series.high[i]);
    const expected = series.bandLow && !Number.isNaN(series.bandLow[i]);
    readout.textContent = `${timeText(trace.first[i])}: ${value}`
      + (expected ? `, expected ${span(series.bandLow[i], series.bandHigh[i])}` : "");
  }
}

function addChart(title, series) {
  const canvas = element("canvas", { role: "img", ariaLabel: title }), readout = element("span");
  const chart = Object.assign(new Chart(canvas, trace, series, timeText), { readout });
  let anchor = null;
  const dragged = (event) => [chart.timeAt(anchor), chart.timeAt(event.offsetX)].sort((a, b) => a - b);
  Object.assign(canvas, {
    chart,
    onpointerdown(event) {
      anchor = event.offsetX;
      canvas.setPointerCapture(event.pointerId);
    },
    onpointermove(event) {
      if (anchor !== null) redraw(dragged(event));
      else if (chart.view) showValuesAt(chart.timeAt(event.offsetX));
    },
    onpointerup(event) {
      if (anchor !== null) zoom(...(Math.abs(event.offsetX - anchor) > 4 ? dragged(event) : view));
      anchor = null;
    },
    onpointercancel: () => (anchor = null),
    ondblclick: () => zoom(...trace.whole),
  });
  charts.push(chart);
  $("#charts").append(element("figure", {}, element("figcaption", {}, element("span", {}, title), readout), canvas));
  watcher.observe(canvas);
}

function showCharts(asset) {
  watcher.disconnect();
  onScreen.clear();
  charts = [];
  $("#charts").replaceChildren();
  addChart("Severity (1 is the alarm level)", { low: trace.severity, high: trace.severity, isSeverity: true });
  asset.signals?.forEach((name, i) => {
    const [low, high, bandLow, bandHigh] = trace.signals.slice(4 * i, 4 * i + 4);
    const title = units.has(name) ? `${name} (${units.get(name)})` : name;
    addChart(title, { low: negated(low), high, bandLow: negated(bandLow), bandHigh });
  });
  $("#resolution").textContent = [
    `Times are in ${data.zone}. Drag to zoom.`,
    asset.perBucket > 1 ? `Each point spans the extremes of ${asset.perBucket.toLocaleString("en")} readings.` : "",
    asset.signals ? "" : "Signals are drawn for the worst assets only: replay this one alone to see its own.",
  ].join(" ");
  zoom(...trace.whole);
}

function showAlarms(asset) {
  const entries = [
    ...asset.alarms.map(([, cleared, kind, why], i) => (
      { span: trace.alarms[i], end: cleared === null ? "stands" : timeText(cleared), kind, why })),
    ...asset.escalations.map(([time, kind, why]) => ({ span: [time, time], end: "escalated", kind, why })),
  ].sort((a, b) => a.span[0] - b.span[0]);
  const count = entries.length;
  $("#alarms h2").textContent = `${count ? "Alarms" : "No alarms"} of ${asset.name}`;
  $("#alarms .scroll").hidden = !count;
  $("#alarms p").textContent = count > MOST_ROWS ? `The first ${MOST_ROWS} of ${count}; the charts mark them all.` : "";
  const rows = entries.slice(0, MOST_ROWS).map(({ span: [start, stop], end, kind, why }) => {
    const length = stop - start, padding = 100 * trace.spacing;
    const look = () => zoom(start - Math.max(length, padding), start + (1.5 * length || padding));
    return element("tr", {}, cell(link(timeText(start), look)), cell(end), cell(kind), cell(why));
  });
  $("#alarms tbody").replaceChildren(...rows);
  $("#cycles").replaceChildren(...asset.cycles.map(([time, cycle]) => (
    createCycleFigure(cycle, `over its healthy band, in the cycle before ${timeText(time)}`))));
}

let chosen;
function showAsset(asset) {
  chosen = asset;
  trace = readTrace(asset);
  showAlarms(asset);
  showCharts(asset);
  for (const row of $("#fleet tbody").rows) row.classList.toggle("chosen", row.asset === asset);
}

function showFleet() {
  const searchText = $("#search").value.trim().toLowerCase();
  const found = data.assets.filter((asset) => asset.name.toLowerCase().includes(searchText));
  const rows = found.slice(0, MOST_ROWS / 5).map((asset) => element(
    "tr", { asset, className: asset === chosen ? "chosen" : "" },
    cell(link(asset.name, () => showAsset(asset))),
    cell(asset.alarms.length, "number"),
    cell(asset.escalations.length, "number"),
    cell(asset.inAlarm === null ? "" : `${(100 * asset.inAlarm).toFixed(1)}%`, "number"),
    cell(asset.peak === null ? "" : formatCompact(asset.peak, 3), "number"),
    cell(asset.state),
  ));
  $("#fleet tbody").replaceChildren(...rows);
  $("#fleet p").textContent = rows.length < found.length ? `${rows.length} of ${found.length} assets; search for others.` : "";
}

$("#fleet").hidden = data.assets.length === 1;
$("#search").oninput = showFleet;
$("#everything").onclick = () => zoom(...trace.whole);
addEventListener("resize", () => redraw());
addEventListener("beforeprint", () => charts.forEach((chart) => chart.draw(view)));
matchMedia("(prefers-color-scheme: dark)").onchange = () => redraw();
showFleet();
showAsset(data.assets[0]);
