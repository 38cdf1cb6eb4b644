// One signal over one machine cycle, drawn over its healthy band. The status page uses it too.

export function createCycleFigure({ signal, unit, seconds, values, low, high }, caption) {
  const [width, height, left, bottom] = [420, 170, 56, 22];
  const min = Math.min(...low, ...values), max = Math.max(...high, ...values);
  const toX = (time) => left + (time / seconds.at(-1)) * (width - left - 8);
  const toY = (value) => 8 + ((max - value) / (max - min || 1)) * (height - bottom - 8);
  const toPoints = (series) => series.map((value, i) => `${toX(seconds[i])},${toY(value)}`);
  const formatNumber = (value) => String(Number(value.toPrecision(4)));
  const createShape = (tag, attributes, ...children) => {
    const shape = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
    shape.append(...children);
    return shape;
  };
  const createLabel = (x, y, anchor, text) =>
    createShape("text", { x, y, "text-anchor": anchor, "font-size": 11, fill: "currentColor" }, text);
  const title = `${signal}${unit && ` (${unit})`}, ${caption}`;
  const figure = Object.assign(document.createElement("figure"), { className: "cycle" });
  figure.append(
    Object.assign(document.createElement("figcaption"), { textContent: title }),
    createShape(
      "svg", { viewBox: `0 0 ${width} ${height}`, width: "100%", role: "img", "aria-label": title },
      createShape("polygon", { points: [...toPoints(high), ...toPoints(low).reverse()], fill: "#3a9d5d", opacity: 0.4 }),
      createShape("polyline", { points: toPoints(values), fill: "none", stroke: "currentColor" }),
      ...values.flatMap((value, i) => (value < low[i] || value > high[i]
        ? [createShape("circle", { cx: toX(seconds[i]), cy: toY(value), r: 2.5, fill: "#d93025" })] : [])),
      ...[min, max].map((value) => createLabel(left - 6, toY(value) + 4, "end", formatNumber(value))),
      ...[0, 0.25, 0.5, 0.75, 1].map((fraction) => {
        const time = seconds[Math.round(fraction * (seconds.length - 1))];
        return createLabel(toX(time), height - 4, fraction < 1 ? "middle" : "end", `${formatNumber(time)} s`);
      }),
    ),
  );
  return figure;
}
