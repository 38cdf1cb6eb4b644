// Routes by the URL fragment, and refreshes the view periodically. Every URL is relative, so the
// page works behind any path prefix.

import { getAssetApiUrl, renderAssetView } from "./asset.js";
import { html, updateChildren } from "./dom.js";
import { getFleetLink, getFleetApiUrl, renderFleetView } from "./fleet.js";
import { renderMonitorView } from "./monitor.js";
import { renderCard, renderNote } from "./components.js";
import { formatDateTime, formatNumber, formatTimeOfDay } from "./format.js";

const REFRESH_INTERVAL_MS = 3000;
const REQUEST_TIMEOUT_MS = 10000;
const SEARCH_DEBOUNCE_MS = 150;

const getElement = (id) => document.getElementById(id);
let timer;
let latestRequestId = 0;
let lastUpdateTime = null;

class ClientError extends Error {}

async function fetchJson(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  if (response.ok) return response.json();
  if ([400, 404].includes(response.status)) throw new ClientError((await response.json()).error);
  throw new Error(`HTTP ${response.status}`);
}

function parseLocation() {
  const [path, ...query] = location.hash.slice(1).split("?");
  return { path, query: new URLSearchParams(query.join("?")) };
}

async function loadView({ path, query }, statusPromise) {
  if (path === "/monitor") return { title: "Monitor", content: renderMonitorView(await statusPromise) };
  try {
    if (path.startsWith("/asset/")) {
      const asset = await fetchJson(getAssetApiUrl(path.slice("/asset/".length)));
      return { title: asset.name, content: renderAssetView(asset, query) };
    }
    const fleet = await fetchJson(getFleetApiUrl(query));
    const title = fleet.counts.alarm ? `${fleet.counts.alarm} in alarm` : "Assets";
    return { title, content: renderFleetView(fleet, query) };
  } catch (error) {
    if (!(error instanceof ClientError)) throw error;
    const backLink = html("a", { href: "#/" }, "See all assets");
    return { title: "Not found", content: renderCard("not-found", "Not found", renderNote(error.message), backLink) };
  }
}

async function refreshPage() {
  clearTimeout(timer);
  const requestId = ++latestRequestId;
  const route = parseLocation();
  try {
    const statusPromise = fetchJson("api/v1/status");
    const [status, view] = await Promise.all([statusPromise, loadView(route, statusPromise)]);
    if (requestId === latestRequestId) showView(route, status, view);
  } catch (error) {
    if (requestId === latestRequestId) showDisconnected(error);
  }
  if (requestId === latestRequestId && !document.hidden) timer = setTimeout(refreshPage, REFRESH_INTERVAL_MS);
}

function showView({ path, query }, status, { title, content }) {
  lastUpdateTime = Date.now() / 1000;
  document.title = `${title} · ocsvm-monitor`;
  document.body.classList.remove("disconnected");
  const renderTab = (href, isCurrent, ...text) => html("a", { href, "aria-current": isCurrent && "page" }, text);
  // Messages that the config filters out are dropped intentionally, so they are not counted.
  const droppedCount = status.dropped.reduce((sum, drop) => sum + (drop.reason === "filtered" ? 0 : drop.count), 0);
  updateChildren(getElement("tabs"),
    renderTab("#/", path !== "/monitor", "Assets"),
    renderTab("#/monitor", path === "/monitor", "Monitor",
      droppedCount > 0 && [" ", html("span", { class: "small" }, `${formatNumber(droppedCount)} dropped`)]));
  const { connected } = status.connection;
  const connectionText = connected ? "Connected" : "No broker";
  showConnectionStatus(connected, `${connectionText} · updated ${formatTimeOfDay(lastUpdateTime)}`);
  updateChildren(getElement("problems"), status.problems.map((problem) => html("p", {}, problem)));
  updateChildren(getElement("view"), content);
  const search = getElement("search");
  if (search && search !== document.activeElement) search.value = query.get("search") ?? "";
}

// Dims the page, so that stale data is not mistaken for a healthy plant.
function showDisconnected(error) {
  document.title = "No answer · ocsvm-monitor";
  document.body.classList.add("disconnected");
  const ageText = lastUpdateTime === null ? "" : ` What you see is from ${formatDateTime(lastUpdateTime)}.`;
  showConnectionStatus(false, "No answer");
  updateChildren(getElement("problems"), html("p", {}, `The monitor does not answer (${error.message}).${ageText}`));
}

function showConnectionStatus(isConnected, text) {
  getElement("connection-status").className = isConnected ? "connected" : "not-connected";
  getElement("connection-status").textContent = text;
}

document.addEventListener("input", ({ target }) => {
  history.replaceState(null, "", getFleetLink(parseLocation().query, { search: target.value, offset: 0 }));
  clearTimeout(timer);
  timer = setTimeout(refreshPage, SEARCH_DEBOUNCE_MS);
});
document.addEventListener("visibilitychange", () => document.hidden || refreshPage());
window.addEventListener("hashchange", ({ oldURL, newURL }) => {
  if (oldURL.split("?")[0] !== newURL.split("?")[0]) window.scrollTo(0, 0);
  getElement("search")?.blur();
  refreshPage();
});
refreshPage();
