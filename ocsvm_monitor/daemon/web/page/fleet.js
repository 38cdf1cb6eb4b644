// The asset list, worst first. The daemon filters and paginates it, so the cost is independent of fleet size.

import { html } from "./dom.js";
import {
  renderCause,
  renderFault,
  renderMuted,
  renderName,
  renderNote,
  renderProgressBar,
  renderSeverityBar,
  renderStateBadges,
  renderTable,
} from "./components.js";
import { formatAge, formatDuration, formatEscalations, formatLearningProgress, formatNumber } from "./format.js";

const PAGE_SIZE = 100;
const FILTER_TITLES = {
  alarm: "In alarm",
  failed: "No model",
  stale: "Stale",
  shelved: "Shelved",
  learning: "Learning",
  watching: "Watching",
  stopped: "Stopped",
};

export function getFleetApiUrl(query) {
  return `api/v1/assets${getFleetLink(query, { limit: PAGE_SIZE }).slice(2)}`;
}

export function getFleetLink(query, changes) {
  const parameters = { ...Object.fromEntries(query), ...changes };
  const text = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return text ? `#/?${text}` : "#/";
}

export function renderFleetView(fleet, query) {
  const group = query.get("group");
  return [
    html("div", { class: "tiles" },
      renderTile(query, null, "All assets", fleet.total),
      Object.entries(FILTER_TITLES).map(([showFilter, title]) =>
        renderTile(query, showFilter, title, fleet.counts[showFilter]))),
    html("section", { class: "card", id: "fleet" },
      html("div", { class: "toolbar" },
        html("input", {
          id: "search",
          type: "search",
          placeholder: "Search by name, label or signal in alarm",
          "aria-label": "Search",
          autocomplete: "off",
        }),
        group && html("a", { class: "chip", href: getFleetLink(query, { group: null, offset: 0 }) },
          `Group ${group} ×`),
        renderPager(fleet, query)),
      fleet.assets.length ? renderAssetTable(fleet) : renderEmptyState(fleet)),
  ];
}

function renderTile(query, showFilter, title, count) {
  return html("a", {
    class: `tile ${count && showFilter ? showFilter : ""}`,
    href: getFleetLink(query, { show: showFilter, offset: 0 }),
    "aria-current": query.get("show") === showFilter && "true",
  }, html("strong", {}, formatNumber(count)), title);
}

function renderPager(fleet, query) {
  const offset = Number(query.get("offset"));
  const end = offset + fleet.assets.length;
  const renderPageLink = (text, targetOffset) =>
    html("a", { class: "chip", href: getFleetLink(query, { offset: targetOffset }) }, text);
  const range = `${formatNumber(offset + 1)}–${formatNumber(end)} of ${formatNumber(fleet.matched)}`;
  return html("span", { class: "pager" },
    fleet.assets.length > 0 && renderMuted(`${range}, worst first`),
    offset > 0 && renderPageLink("Previous", Math.max(0, offset - PAGE_SIZE)),
    end < fleet.matched && renderPageLink("Next", end));
}

function renderEmptyState(fleet) {
  if (fleet.total) return renderNote("No asset matches.");
  return renderNote("No assets yet. Each appears with its first message. If you expected some, see ",
    html("a", { href: "#/monitor" }, "what has arrived and what was dropped"), ".");
}

function renderAssetTable(fleet) {
  const columns = [["Asset"], ["State"], ["Severity"], ["What is happening", "wide"], ["Last reading", "right"]];
  return renderTable(columns, fleet.assets.map((asset) => ({
    className: asset.alarms.length > 0 && asset.shelved_until === null && "alarmed",
    cells: [
      html("a", { class: "asset", href: `#/asset/${asset.path}` },
        renderMuted(renderName(asset.group), "/"), renderName(asset.asset)),
      renderStateBadges(asset),
      renderSeverityBar(asset.severity),
      renderSummary(asset, fleet.time),
      renderMuted(formatAge(asset.last_reading, fleet.time)),
    ],
  })));
}

function renderSummary(asset, now) {
  if (asset.alarms.length) {
    return asset.alarms.map((alarm) => [
      alarm.causes.slice(0, 1).map(renderCause),
      renderFault(alarm),
      html("div", { class: "muted small" },
        `${alarm.kind} alarm for ${formatDuration(now - alarm.start)}${formatEscalations(alarm)}`),
    ]);
  }
  if (asset.state === "learning" && asset.progress < 1) {
    const caveat = asset.caveat && `, but ${asset.caveat}`;
    return html("span", { title: asset.reason },
      renderProgressBar(asset.progress), formatLearningProgress(asset) + caveat);
  }
  return html("div", { class: asset.state === "watching" && "muted" }, asset.reason);
}
