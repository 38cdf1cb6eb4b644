// The severity chart: one bar for the maximum of each slot, over shaded alarm intervals.

import { html, svg } from "./dom.js";
import { renderCard, renderNote, toCssPercent } from "./components.js";
import { formatDateTime, formatDuration, formatSeverity, formatTimeOfDay } from "./format.js";

const SPAN_LABELS = { "15m": "15 min", "3h": "3 h", "24h": "24 h", "30d": "30 days" };
const [TOP, BOTTOM, HEIGHT] = [20, 190, 214];
const MIN_SLOT_COUNT = 30;
const MIN_HEALTHY_FRACTION = 0.25; // of the height, for severities from 0 to 1
const TICK_SECONDS = [30, 60, 120, 300, 900, 1800, 3600, 10800, 21600, 86400, 172800, 432000];

export function renderSeverityCard(asset, requestedSpan) {
  const spans = Object.keys(asset.timeline);
  if (!spans.length) {
    return renderCard("severity", "Severity",
      renderNote("No reading of this asset has been scored since the monitor started."));
  }
  const span = spans.includes(requestedSpan)
    ? requestedSpan
    : spans.find((candidate) => isSuitableSpan(asset, candidate)) ?? spans.at(-1);
  const choices = spans.map((choice) => html("a", {
    class: "chip",
    href: `#/asset/${asset.path}?span=${choice}`,
    "aria-current": choice === span && "true",
  }, SPAN_LABELS[choice]));
  const trace = asset.timeline[span];
  return renderCard("severity", ["Severity", html("span", { class: "pager" }, choices)],
    renderChart(trace, [...asset.history, ...asset.alarms]),
    renderNote(`The highest severity in each ${formatDuration(trace.step)}. `,
      "1 is the alarm level, and shading marks alarms."));
}

// Whether the span includes the start of every active alarm and, for a slow asset, enough readings.
function isSuitableSpan(asset, span) {
  const trace = asset.timeline[span];
  const countFilledSlots = (spanTrace) => spanTrace.severity.filter((value) => value !== null).length;
  const maxFilledCount = Math.max(...Object.values(asset.timeline).map(countFilledSlots));
  return countFilledSlots(trace) >= Math.min(MIN_SLOT_COUNT, maxFilledCount)
    && asset.alarms.every((alarm) => alarm.start >= trace.start);
}

function renderChart(trace, alarms) {
  const first = Math.min(trace.severity.findIndex((value) => value !== null), trace.severity.length - MIN_SLOT_COUNT);
  const values = trace.severity.slice(first);
  const start = trace.start + first * trace.step;
  const end = start + values.length * trace.step;
  const maxSeverity = Math.max(1.5, ...values);
  const scaleX = (time) => Math.min(1, Math.max(0, (time - start) / (end - start)));
  // Linear up to 1 and logarithmic above, so that a large severity does not compress the healthy range.
  const healthyFraction = Math.max(MIN_HEALTHY_FRACTION, 1 / (1 + Math.log(maxSeverity)));
  const scaleY = (value) => BOTTOM - (BOTTOM - TOP) * (value <= 1
    ? healthyFraction * value
    : healthyFraction + ((1 - healthyFraction) * Math.log(value)) / Math.log(maxSeverity));

  const bands = alarms.filter((alarm) => alarm.start < end && (alarm.end ?? end) > start).map((alarm) =>
    svg("rect", {
      class: "band",
      x: toCssPercent(scaleX(alarm.start)),
      width: toCssPercent(Math.max(0.002, scaleX(alarm.end ?? end) - scaleX(alarm.start))),
      y: TOP - 12,
      height: BOTTOM - TOP + 12,
    }, svg("title", {}, `${alarm.kind} alarm at ${formatDateTime(alarm.start)}: ${alarm.description}`)));
  const bars = values.map((value, slot) => value !== null && svg("rect", {
    class: value >= 1 ? "high" : "low",
    x: toCssPercent((slot + 0.08) / values.length),
    width: toCssPercent(0.84 / values.length),
    y: Math.min(scaleY(value), BOTTOM - 2),
    height: Math.max(BOTTOM - scaleY(value), 2),
  }, svg("title", {}, `${formatDateTime(start + slot * trace.step)}: ${formatSeverity(value)}`)));
  const grid = getGridLevels(maxSeverity, scaleY).map((level) => [
    svg("line", { class: level === 1 ? "level" : "grid", x2: "100%", y1: scaleY(level), y2: scaleY(level) }),
    svg("text", { x: -8, y: scaleY(level) + 4, "text-anchor": "end" }, level >= 1e4 ? level.toExponential(0) : level),
  ]);
  const times = getTimeTicks(start, end).map(([time, text]) =>
    svg("text", { x: toCssPercent(scaleX(time)), y: HEIGHT - 6, "text-anchor": "middle" }, text));
  return html("div", { class: "chart" },
    svg("svg", { height: HEIGHT, role: "img", "aria-label": "Severity over time" },
      svg("g", {}, bands), svg("g", {}, bars), svg("g", {}, grid), svg("g", {}, times)));
}

function getGridLevels(maxSeverity, scaleY) {
  const levels = scaleY(0.5) - scaleY(1) > 20 ? [0, 0.5, 1] : [0, 1];
  for (let decade = 1; decade <= maxSeverity; decade *= 10) {
    for (const level of [2 * decade, 5 * decade, 10 * decade]) {
      if (level <= maxSeverity && scaleY(levels.at(-1)) - scaleY(level) > 20) levels.push(level);
    }
  }
  return levels;
}

function getTimeTicks(start, end) {
  const step = TICK_SECONDS.find((seconds) => (end - start) / seconds <= 7) ?? TICK_SECONDS.at(-1);
  const utcOffsetSeconds = -60 * new Date(end * 1000).getTimezoneOffset();
  const ticks = [];
  for (let time = Math.ceil((start + utcOffsetSeconds) / step) * step - utcOffsetSeconds; time <= end; time += step) {
    const text = step >= 86400 ? formatDateTime(time + 43200).slice(5, 10) : formatTimeOfDay(time);
    ticks.push([time, step >= 60 ? text.slice(0, 5) : text]);
  }
  return ticks;
}
