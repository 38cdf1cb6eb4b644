// The asset view: its alarms and their causes, signals, alarm history and siblings.

import { renderSeverityCard } from "./chart.js";
import { createCycleFigure } from "./cycle.js";
import { html, svg } from "./dom.js";
import { getFleetLink } from "./fleet.js";
import {
  renderCard,
  renderCause,
  renderDefinitionList,
  renderFault,
  renderMuted,
  renderName,
  renderNote,
  renderProgressBar,
  renderStateBadges,
  renderTable,
  toCssPercent,
} from "./components.js";
import {
  formatAge,
  formatCount,
  formatDateTime,
  formatDuration,
  formatEscalations,
  formatLearningProgress,
  formatNumber,
  formatPercent,
  formatQuantity,
  formatSeverity,
  formatState,
  getSignificantDigits,
  NO_VALUE,
} from "./format.js";

const KIND_TITLES = {
  anomaly: "Behaving unlike its healthy baseline",
  drift: "Drifting away from its healthy baseline",
  sensor: "A sensor looks faulty",
  limit: "A signal is past its limit",
};
const HEALTHY_SIGMAS = 3;
const AXIS_SIGMAS = 9;

// The path is already percent-encoded, unless a user typed it.
export const getAssetApiUrl = (path) =>
  `api/v1/asset?name=${path.replace(/[+&#]/g, encodeURIComponent)}`;

export function renderAssetView(asset, query) {
  return [
    renderHeading(asset),
    html("div", {}, asset.alarms.map((alarm) => renderAlarmCard(asset, alarm))),
    html("div", {}, asset.cycle && renderCycleCard(asset)),
    renderSeverityCard(asset, query.get("span")),
    renderSignalsCard(asset),
    html("div", { class: "two-columns" }, renderHistoryCard(asset), renderSiblingsCard(asset)),
    renderModelCard(asset),
  ];
}

function renderHeading(asset) {
  const labels = Object.entries(asset.labels).map(([label, value]) => `${label}: ${value}`);
  if (asset.mode !== null) labels.unshift(`mode: ${asset.mode}`);
  return html("div", { class: "heading" },
    html("h1", {},
      html("span", {},
        html("a", { class: "muted", href: getFleetLink([], { group: asset.group }) }, renderName(asset.group), "/"),
        renderName(asset.asset)),
      renderStateBadges(asset),
      labels.map((label) => html("span", { class: "chip" }, renderName(label)))),
    html("p", { class: "state-summary" }, `${formatState(asset)}: `, html("span", { id: "reason" }, asset.reason)),
    asset.progress < 1 && html("p", {}, renderProgressBar(asset.progress), formatLearningProgress(asset)),
    asset.shelved_until !== null && html("p", {}, `Shelved until ${formatDateTime(asset.shelved_until)}.`));
}

function renderAlarmCard(asset, alarm) {
  const shellName = /^[\w./-]+$/.test(asset.name) ? asset.name : `'${asset.name.replaceAll("'", "'\\''")}'`;
  const renderCommand = (label, command, suffix = "") =>
    html("p", {}, renderMuted(label), html("code", {}, `ocsvm-monitor ${command} ${shellName}${suffix} --config FILE`));
  return html("section", { class: `card active-alarm ${asset.shelved_until === null ? "alarmed" : ""}` },
    html("h2", {}, KIND_TITLES[alarm.kind], renderMuted(
      `${alarm.kind} alarm since ${formatDateTime(alarm.start)} (${formatDuration(asset.time - alarm.start)})`,
      formatEscalations(alarm))),
    renderFault(alarm),
    html("div", { class: "causes" }, alarm.causes.map((cause) => html("div", {},
      renderCause(cause),
      cause.share !== null && html("div", { class: "muted small" },
        renderProgressBar(cause.share), `${formatPercent(cause.share)} of the alarm`)))),
    html("details", {}, html("summary", {}, "How to answer it"),
      renderCommand("You know, and want quiet for a while:", "shelve", " 8h"),
      renderCommand("You know what the fault is:", "name-fault", " NAME"),
      ["anomaly", "drift"].includes(alarm.kind) && [
        renderCommand("The machine is healthy like this too:", "mark-normal"),
        renderCommand("It was repaired or changed:", "relearn"),
      ]));
}

function renderCycleCard(asset) {
  return renderCard("cycle", "Latest cycle", renderNote(`It has ${asset.cycle}.`),
    html("div", { class: "two-columns" },
      asset.cycle_views.map((view) => createCycleFigure(view, "over its healthy band"))));
}

function renderSignalsCard(asset) {
  if (!asset.signals.length) return renderCard("signals", "Signals", renderNote("None has arrived yet."));
  const causes = asset.alarms.flatMap((alarm) => alarm.causes);
  const getSortIndex = (signal) => {
    const rank = causes.findIndex((cause) => cause.signal === signal.signal);
    return rank >= 0 ? rank : causes.length + (signal.left_out ? 1 : 0);
  };
  const columns = [["Signal"], ["Actual", "right"], ["Expected", "right"], ["Healthy range", "right"],
    ["Age", "right"], ["", "wide"]];
  const rows = [...asset.signals].sort((a, b) => getSortIndex(a) - getSortIndex(b)).map((signal) => {
    const cause = causes[getSortIndex(signal)];
    const digits = getSignificantDigits(signal.expected, signal.spread);
    const hasExpected = signal.text === null && signal.expected !== null;
    const halfWidth = HEALTHY_SIGMAS * signal.spread;
    return {
      className: cause && "alarmed",
      cells: [
        renderName(signal.signal),
        html("strong", {}, signal.text === null
          ? formatQuantity(signal.actual, signal.unit, digits) : renderName(signal.text)),
        hasExpected ? formatQuantity(signal.expected, signal.unit, digits) : NO_VALUE,
        renderMuted(hasExpected && halfWidth
          ? [-halfWidth, halfWidth].map((offset) => formatNumber(signal.expected + offset, digits)).join(" to ")
          : NO_VALUE),
        renderMuted(Number.isFinite(signal.age) ? formatDuration(signal.age) : NO_VALUE),
        signal.left_out ? renderMuted(`not watched: ${signal.left_out}`)
          : cause?.note || (hasExpected && halfWidth > 0 && signal.actual !== null && renderDeviation(signal)),
      ],
    };
  });
  const title = asset.state === "stale"
    ? ["Signals", renderMuted(`last seen ${formatAge(asset.last_reading, asset.time)}`)] : "Signals";
  return renderCard("signals", title, renderTable(columns, rows));
}

function renderDeviation(signal) {
  const zScore = (signal.actual - signal.expected) / signal.spread;
  const toPosition = (value) => 0.5 + Math.min(1, Math.max(-1, value / AXIS_SIGMAS)) / 2;
  const isOutside = Math.abs(zScore) > HEALTHY_SIGMAS;
  return renderRange(toPosition(-HEALTHY_SIGMAS), toPosition(HEALTHY_SIGMAS), toPosition(zScore), isOutside);
}

// An interval and a point on a horizontal axis. Positions are from 0 to 1.
function renderRange(from, to, point, isHighlighted) {
  const width = toCssPercent(Math.max(0.02, to - from));
  return svg("svg", { class: "range", "aria-hidden": true },
    svg("rect", { class: "track", y: 6, width: "100%", height: 2 }),
    svg("rect", { class: "interval", x: toCssPercent(from), width, y: 2, height: 10, rx: 3 }),
    svg("circle", { class: isHighlighted ? "high" : "dot", cx: toCssPercent(point), cy: 7, r: 4.5 }));
}

function renderHistoryCard(asset) {
  const rows = [...asset.alarms, ...asset.history].map((alarm) => ({
    cells: [
      [formatDateTime(alarm.start), html("div", { class: "muted small" },
        `${alarm.kind}, ${alarm.end === null ? "still active" : `lasted ${formatDuration(alarm.end - alarm.start)}`}`,
        formatEscalations(alarm))],
      [alarm.causes.map(renderCause), renderFault(alarm)],
    ],
  }));
  return renderCard("history", "Alarm history",
    rows.length ? renderTable([["Raised", "tight"], ["Signals", "wide"]], rows) : renderNote("No alarms so far."));
}

function renderSiblingsCard(asset) {
  const { siblings } = asset;
  if (!siblings.count) return renderCard("siblings", "Siblings", renderNote("It is the only asset in its group."));
  const rankText = siblings.severity_rank !== null && siblings.scored > 0
    && `Its severity ranks ${formatNumber(siblings.severity_rank)} of ${formatNumber(siblings.scored + 1)};`
    + ` their median is ${formatSeverity(siblings.median_severity)}.`;
  const spreads = new Map(asset.signals.map(({ signal, spread }) => [signal, spread]));
  const rows = siblings.signals.map(({ signal, unit, typical, lowest, highest }) => {
    const [from, to] = [Math.min(lowest, typical ?? lowest), Math.max(highest, typical ?? highest)];
    // The signal's noise sets a minimum width, or a negligible difference would span the axis.
    const width = Math.max(to - from, 2 * AXIS_SIGMAS * (spreads.get(signal) ?? 0));
    const toPosition = (value) => 0.5 + (width ? (value - (from + to) / 2) / width : 0);
    const digits = getSignificantDigits(to, to - from);
    const rangePrefix = lowest === highest ? "" : `${formatNumber(lowest, digits)} to `;
    return {
      cells: [
        renderName(signal),
        formatQuantity(typical, unit, digits),
        renderMuted(rangePrefix, formatNumber(highest, digits)),
        typical !== null && renderRange(toPosition(lowest), toPosition(highest), toPosition(typical), false),
      ],
    };
  });
  const siblingsHeading = formatCount(siblings.compared, "sibling");
  const columns = [["Usual value"], ["This asset", "right"], [siblingsHeading, "right"], ["", "wide"]];
  return renderCard("siblings", "Siblings",
    html("p", {},
      `${formatCount(siblings.count, "other asset")} in its group, ${formatNumber(siblings.in_alarm)} in alarm.`),
    rankText && html("p", {}, rankText),
    rows.length > 0 && renderTable(columns, rows));
}

function renderModelCard(asset) {
  return renderCard("model", "Model", renderDefinitionList([
    ["Last reading", formatAge(asset.last_reading, asset.time)],
    ["Last fit", formatAge(asset.last_fit, asset.time)],
    ["Readings in baseline", formatNumber(asset.baseline_readings)],
    ["Operating regimes", formatNumber(asset.regimes)],
    ["Support vectors", formatNumber(asset.support_vectors)],
    ["Readings scored", formatNumber(asset.scored_total)],
    ["At the alarm level", formatNumber(asset.flagged_total)],
  ]));
}
