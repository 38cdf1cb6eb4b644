// The daemon view: its connection, received and dropped messages, and saved state.

import { html } from "./dom.js";
import {
  renderBadge,
  renderCard,
  renderDefinitionList,
  renderMuted,
  renderName,
  renderNote,
  renderTable,
} from "./components.js";
import { formatAge, formatDuration, formatNumber } from "./format.js";

export function renderMonitorView(status) {
  return [
    renderCard("daemon", "Monitor", renderOverview(status),
      status.fits.last_problem && renderNote(`Last fit that failed: ${status.fits.last_problem}`)),
    html("div", { class: "two-columns" }, renderSubscriptions(status), renderReceived(status)),
    renderDropped(status),
    status.damaged.length > 0 && renderCard("damaged", "Damaged state files",
      renderTable([["File", "tight"], ["What happened", "wide"]],
        status.damaged.map((damage) => ({ cells: [html("code", {}, damage.file), damage.problem] })))),
  ];
}

function renderOverview({ connection, fits, save, reload, started, time, version }) {
  const renderOutcome = ({ problem, time: outcomeTime }) =>
    problem ? renderBadge("alarm", "failed") : outcomeTime === null ? "not yet" : formatAge(outcomeTime, time);
  const since = connection.since === null ? "" : ` for ${formatDuration(time - connection.since)}`;
  const failures = Object.entries(connection.failures).filter(([, count]) => count)
    .map(([cause, count]) => `${formatNumber(count)} ${cause}`);
  return renderDefinitionList([
    ["Broker", renderName(connection.broker)],
    ["Connection", `${connection.connected ? "up" : "down"}${since}`],
    ["Connection failures", failures.join(", ") || "none"],
    ["Fits", `${formatNumber(fits.ok)} ok, ${formatNumber(fits.refused)} refused, ${formatNumber(fits.failed)} failed`],
    ["State saved", renderOutcome(save)],
    ["Config reloaded", renderOutcome(reload)],
    ["Running for", formatDuration(time - started)],
    ["Version", version],
  ]);
}

function renderSubscriptions(status) {
  const renderState = ({ refused, delivered }) => {
    if (refused) return renderBadge("alarm", "refused");
    return delivered ? renderBadge("watching", "has delivered") : renderBadge("stale", "never delivered");
  };
  const rows = [...status.subscriptions].sort((a, b) => a.delivered - b.delivered).map((subscription) => ({
    cells: [html("code", {}, subscription.filter), subscription.groups.join(", "), renderState(subscription)],
  }));
  return renderCard("subscriptions", "Subscriptions",
    renderTable([["Topic filter", "wide"], ["Groups"], ["", "right"]], rows));
}

const renderGroupName = (group) => (group ? renderName(group) : renderMuted("no group"));

function renderReceived(status) {
  const rows = Object.entries(status.received).map(([group, count]) => ({
    cells: [renderGroupName(group), formatNumber(count)],
  }));
  return renderCard("received", "Messages received", renderTable([["Group", "wide"], ["Messages", "right"]], rows));
}

function renderDropped(status) {
  const rows = status.dropped.map((drop) => ({
    cells: [
      [drop.reason, html("div", { class: "muted small" }, drop.meaning)],
      renderGroupName(drop.group),
      formatNumber(drop.count),
      [drop.topic && html("div", {}, html("code", {}, drop.topic)), renderName(drop.detail)],
      drop.time !== null && renderMuted(formatAge(drop.time, status.time)),
    ],
  }));
  const columns = [["Reason"], ["Group"], ["Count", "right"], ["Latest example", "wide"], ["When", "right"]];
  return renderCard("dropped", "Dropped messages",
    rows.length ? renderTable(columns, rows) : renderNote("Nothing has been dropped."));
}
