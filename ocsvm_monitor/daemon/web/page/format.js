// Formats numbers and times. Times are epoch seconds, shown in the browser's time zone.

export const NO_VALUE = "–";

export function formatNumber(value, digits = 4) {
  if (value === null) return NO_VALUE;
  const magnitude = Math.abs(value);
  if (magnitude !== 0 && (magnitude < 1e-4 || magnitude >= 1e15)) return value.toExponential(digits - 1);
  const integerDigits = magnitude >= 1 ? Math.floor(Math.log10(magnitude)) + 1 : 0;
  return value.toLocaleString("en", { maximumSignificantDigits: Math.max(digits, integerDigits) });
}

// The significant digits that resolve `difference`: 50.002 Hz and 50.001 Hz must not both show as 50.
export function getSignificantDigits(value, difference) {
  if (!value || !difference) return 4;
  return Math.min(12, Math.max(4, Math.ceil(Math.log10(Math.abs(value / difference))) + 1));
}

export const formatQuantity = (value, unit, digits) =>
  value === null ? NO_VALUE : `${formatNumber(value, digits)} ${unit}`.trim();

export function formatSeverity(value) {
  if (value === null) return NO_VALUE;
  if (value >= 1e5) return value.toExponential(1);
  return value >= 100 ? formatNumber(value, 3) : value.toFixed(2);
}

export const formatPercent = (ratio) => (ratio === null ? NO_VALUE : `${Math.floor(ratio * 100)}%`);

export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

export const formatEscalations = ({ escalations }) =>
  escalations ? `, escalated ${escalations === 1 ? "once" : `${formatNumber(escalations)} times`}` : "";

export function formatDuration(seconds) {
  const wholeSeconds = Math.max(0, Math.round(seconds));
  if (wholeSeconds < 120) return `${wholeSeconds} s`;
  if (wholeSeconds < 2 * 3600) return `${Math.round(wholeSeconds / 60)} min`;
  if (wholeSeconds < 2 * 86400) return `${Math.round(wholeSeconds / 3600)} h`;
  return `${Math.round(wholeSeconds / 86400)} days`;
}

export function formatAge(time, now) {
  if (time === null) return "never";
  return time > now + 60 ? `${formatDuration(time - now)} ahead` : `${formatDuration(now - time)} ago`;
}

const padTwoDigits = (value) => String(value).padStart(2, "0");

export function formatDateTime(time) {
  if (time === null) return NO_VALUE;
  const date = new Date(time * 1000);
  const day = [date.getFullYear(), padTwoDigits(date.getMonth() + 1), padTwoDigits(date.getDate())].join("-");
  return `${day} ${[date.getHours(), date.getMinutes(), date.getSeconds()].map(padTwoDigits).join(":")}`;
}

export const formatTimeOfDay = (time) => formatDateTime(time).slice(-8);

export function formatCause(cause) {
  const digits = getSignificantDigits(cause.actual, cause.actual - cause.expected);
  const referenceLabel = ["above high", "below low"].includes(cause.note) ? "limit" : "expected";
  return [
    cause.note,
    cause.actual !== null && `is ${formatQuantity(cause.actual, cause.unit, digits)}`,
    cause.expected !== null && `${referenceLabel} ${formatQuantity(cause.expected, cause.unit, digits)}`,
  ].filter(Boolean).join(", ");
}

// Next to an asset's name, "failed" would suggest that the machine has failed.
export const formatState = (asset) => (asset.state === "failed" ? "no model" : asset.state);

export function formatLearningProgress(asset) {
  const remaining = asset.learning_left ? `, about ${formatDuration(asset.learning_left)} of running left` : "";
  return `${formatPercent(asset.progress)} learned${remaining}`;
}
