// Components that several views share.

import { html, svg } from "./dom.js";
import { formatCause, formatPercent, formatSeverity, formatState, NO_VALUE } from "./format.js";

export const renderName = (text) => html("bdi", { class: "name" }, text);

export const renderMuted = (...text) => html("span", { class: "muted" }, text);

export const renderNote = (...text) => html("p", { class: "muted" }, text);

export const renderBadge = (className, text) => html("span", { class: `badge ${className}` }, text);

export const renderCard = (id, title, ...content) =>
  html("section", { class: "card", id }, html("h2", {}, title), content);

export const renderDefinitionList = (pairs) =>
  html("dl", {}, pairs.map(([term, value]) =>
    html("div", {}, html("dt", {}, term), html("dd", {}, value))));

// Each column is [heading, className]; each row is { cells, className }.
export function renderTable(columns, rows) {
  const head = columns.map(([heading, className]) => html("th", { class: className, scope: "col" }, heading));
  const body = rows.map(({ cells, className }) =>
    html("tr", { class: className }, cells.map((cell, index) => html("td", { class: columns[index][1] }, cell))));
  return html("div", { class: "scroll" },
    html("table", {}, html("thead", {}, html("tr", {}, head)), html("tbody", {}, body)));
}

export function renderStateBadges(asset) {
  const isShelved = asset.shelved_until !== null;
  const hasAlarm = asset.alarms.length > 0;
  return html("span", { class: "badges" },
    hasAlarm && renderBadge(isShelved ? "shelved" : "alarm", "alarm"),
    asset.alarms.some((alarm) => alarm.escalations > 0) && renderBadge(isShelved ? "shelved" : "alarm", "escalated"),
    (!hasAlarm || asset.state !== "watching") && renderBadge(asset.state, formatState(asset)),
    isShelved && renderBadge("shelved", "shelved"));
}

export const renderCause = (cause) =>
  html("div", {}, html("strong", {}, renderName(cause.signal)), " ", cause.part && `${cause.part} `, formatCause(cause));

export function renderFault({ fault, fault_probability: probability, fault_source: source }) {
  if (fault === null) return null;
  if (fault === "unknown") {
    return html("div", { class: "fault" }, renderMuted("Unknown fault: unlike any that was named"));
  }
  return html("div", { class: "fault" },
    source === "operator" ? "Named " : "Looks like ", html("strong", {}, renderName(fault)),
    probability !== null && renderMuted(` (${formatPercent(probability)} likely)`));
}

export const renderProgressBar = (ratio) => html("progress", { max: 1, value: ratio ?? 0 });

export const toCssPercent = (ratio) => `${(100 * ratio).toFixed(3)}%`;

// The tick in the middle is the alarm level. Above it, the length grows with log10(value).
export function renderSeverityBar(value) {
  if (value === null) return renderMuted(NO_VALUE);
  const length = value <= 1 ? value / 2 : 1 - 1 / (2 + Math.log10(value));
  return html("span", { class: "meter" },
    svg("svg", { "aria-hidden": true },
      svg("rect", { class: "track", y: 4, width: "100%", height: 6, rx: 3 }),
      svg("rect", { class: value >= 1 ? "high" : "low", y: 4, width: toCssPercent(length), height: 6, rx: 3 }),
      svg("line", { class: "tick", x1: "50%", x2: "50%", y2: 14 })),
    html("span", {}, formatSeverity(value)));
}
