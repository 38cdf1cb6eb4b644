// One chart over time. Each bucket is drawn from its least to its greatest value, so no spike is lost.

const LEFT = 64, RIGHT = 8, TOP = 6, BOTTOM = 20; // pixels around the plot
const GAP_BUCKETS = 5; // a pause this many buckets long breaks the line
const MIN_LEVEL_FRACTION = 0.2;
const TIME_STEPS = [1, 5, 15, 60, 300, 900, 3600, 10800, 21600, 43200, 86400, 172800, 604800, 2592000, 7776000, 31536000];

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const figureOf = (value, digits = 6) => String(Number(value.toPrecision(digits)));
const formatCompact = (value, digits) => (
  Math.abs(value) >= 1e8 ? Number(figureOf(value, Math.min(digits, 4))).toExponential() : figureOf(value, digits));

// Logarithmic, except that severities up to 1 keep MIN_LEVEL_FRACTION of the height however large `high` is.
function createSeverityScale(high) {
  const level = Math.max(Math.LN2 / Math.log1p(high), MIN_LEVEL_FRACTION);
  return (value) => {
    const above = Math.log1p(value) - Math.LN2;
    return above < 0 ? level * (1 + above / Math.LN2) : level + ((1 - level) * above) / (Math.log1p(high) - Math.LN2);
  };
}

class Chart {
  // series: low and high per bucket, optionally bandLow and bandHigh; isSeverity bends the axis.
  constructor(canvas, trace, series, timeText) {
    Object.assign(this, { canvas, trace, series, timeText });
  }

  timeAt(pixel) {
    const share = (pixel - LEFT) / (this.canvas.clientWidth - LEFT - RIGHT);
    return this.view[0] + Math.min(Math.max(share, 0), 1) * (this.view[1] - this.view[0]);
  }

  draw(view, selection) {
    const { canvas, trace, series } = this;
    const width = canvas.clientWidth, height = canvas.clientHeight;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = (this.pen = canvas.getContext("2d"));
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    this.view = view;
    this.buckets = [];
    trace.first.forEach((first, i) => {
      if (first <= view[1] && trace.last[i] >= view[0]) this.buckets.push(i);
    });

    const [low, high] = this.range();
    const bend = series.isSeverity ? createSeverityScale(high) : (value) => value;
    const floor = height - BOTTOM;
    this.x = (time) => LEFT + ((time - view[0]) / (view[1] - view[0])) * (width - LEFT - RIGHT);
    this.y = (value) => floor - ((bend(value) - bend(low)) / (bend(high) - bend(low))) * (floor - TOP);
    this.axes(low, high, width, floor);

    this.spans(trace.faults, "fault", 0, 3);
    pen.beginPath();
    pen.rect(LEFT, TOP, width - LEFT - RIGHT, floor + 1 - TOP);
    pen.clip();
    this.spans(trace.learning, "learning", TOP, floor - TOP);
    this.spans(trace.alarms, "alarm", TOP, floor - TOP);
    this.spans(trace.escalations, "escalation", TOP, floor - TOP);
    if (series.bandLow) this.envelope(series.bandLow, series.bandHigh, "band");
    this.envelope(series.low, series.high, "line");
    if (series.isSeverity) {
      pen.fillStyle = colour("level");
      pen.fillRect(LEFT, Math.round(this.y(1)), width, 1);
    }
    if (selection) this.spans([selection], "band", 0, floor);
  }

  range() {
    let low = Infinity, high = -Infinity;
    for (const i of this.buckets) {
      if (this.series.low[i] < low) low = this.series.low[i];
      if (this.series.high[i] > high) high = this.series.high[i];
    }
    if (this.series.isSeverity) return [0, Math.max(high * 1.1, 1.5)];
    if (low > high) return [0, 1];
    const room = (high - low) * 0.1 || Math.abs(high) * 0.01 || 1;
    return [low - room, high + room];
  }

  valueTicks(low, high) {
    if (this.series.isSeverity) {
      const ticks = [0, 1], factors = high < 1000 ? [3, 10] : [10];
      for (let power = 1; power < high; power *= 10) ticks.push(...factors.map((factor) => factor * power));
      return ticks.filter((tick) => tick <= high);
    }
    const power = 10 ** Math.floor(Math.log10((high - low) / 4));
    const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (factor * power) <= 5);
    return Array.from({ length: 5 }, (_, i) => (Math.ceil(low / step) + i) * step).filter((tick) => tick <= high);
  }

  axes(low, high, width, floor) {
    const { pen, view } = this;
    const mark = (text, x, y, align, rule) => {
      pen.fillStyle = colour("rule");
      pen.fillRect(...rule);
      pen.fillStyle = colour("quiet");
      pen.textAlign = align;
      pen.fillText(text, x, y);
    };
    let above = Infinity;
    for (const tick of this.valueTicks(low, high)) {
      const y = Math.round(this.y(tick));
      if (above - y < 12) continue;
      above = y;
      const text = formatCompact(tick, 7);
      mark(text, LEFT - 6, y + 4, "right", [LEFT, y, width - LEFT - RIGHT, 1]);
    }
    const minStep = ((view[1] - view[0]) * 140) / Math.max(width - LEFT, 1);
    const step = TIME_STEPS.find((seconds) => seconds >= minStep) ?? minStep;
    const offset = Date.parse(`${this.timeText(view[0]).replace(" ", "T")}Z`) / 1000 - Math.floor(view[0]);
    for (let time = Math.ceil((view[0] + offset) / step) * step - offset; time <= view[1]; time += step) {
      const x = Math.round(this.x(time));
      const text = this.timeText(time + (step >= 86400 ? 3600 : 0)).slice(...(step >= 86400 ? [0, 10] : step >= 60 ? [0, 16] : [11]));
      mark(text, x, floor + 14, x > width - 55 ? "right" : "center", [x, TOP, 1, floor - TOP]);
    }
  }

  spans(spans, name, top, height) {
    const { pen, view } = this;
    pen.beginPath();
    for (const [start, end] of spans) {
      if (end < view[0] || start > view[1]) continue;
      const x = this.x(Math.max(start, view[0]));
      pen.rect(x, top, Math.max(this.x(Math.min(end, view[1])) - x, 2), height);
    }
    pen.fillStyle = colour(name);
    pen.fill();
  }

  // Unbroken runs of [x, low, high], with at most one point per column of pixels.
  runs(low, high) {
    const { first, last, spacing } = this.trace, runs = [];
    let run = null, before = -Infinity;
    for (const i of this.buckets) {
      if (Number.isNaN(high[i]) || Math.abs(first[i] - before) > GAP_BUCKETS * spacing) run = null;
      before = last[i];
      if (Number.isNaN(high[i])) continue;
      if (!run) runs.push((run = []));
      const x = Math.round(this.x((first[i] + last[i]) / 2)), point = run.at(-1);
      if (point?.[0] === x) run[run.length - 1] = [x, Math.min(point[1], low[i]), Math.max(point[2], high[i])];
      else run.push([x, low[i], high[i]]);
    }
    return runs;
  }

  envelope(low, high, name) {
    const { pen } = this;
    pen.beginPath();
    for (const run of this.runs(low, high)) {
      pen.moveTo(run[0][0] - 0.5, this.y(run[0][2]));
      for (const [x, , top] of run) pen.lineTo(x + 0.5, this.y(top));
      for (const [x, bottom] of run.reverse()) pen.lineTo(x + 0.5, this.y(bottom));
      pen.closePath();
    }
    pen.fillStyle = pen.strokeStyle = colour(name);
    pen.lineJoin = "round";
    pen.fill();
    if (name === "line") pen.stroke();
  }
}
