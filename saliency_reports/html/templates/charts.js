// Line charts as SVG. Positions are percentages, so a chart fits any width without a redraw.

import { formatPercent } from "dom";

function createSvg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** Return round values that span `scores` in about `count` steps, or [0, 1] for probabilities. */
export function computeTicks(scores, areProbabilities, count) {
  const finite = scores.filter(Number.isFinite);
  const [low, high] =
    areProbabilities || !finite.length ? [0, 1] : [Math.min(...finite), Math.max(...finite)];
  const minStep = (high - low || Math.abs(high) || 1) / count;
  const unit = 10 ** Math.floor(Math.log10(minStep));
  const step = unit * [1, 2, 2.5, 5, 10].find((factor) => factor * unit >= minStep);
  const first = Math.floor(low / step);
  const steps = Math.max(Math.ceil(high / step) - first, 1);
  return Array.from({ length: steps + 1 }, (_, i) => Number(((first + i) * step).toPrecision(10)));
}

/** Draw `lines` of { x, y, colour }, with x from 0 to 1. The first line gets a dot at `markedStep`. */
export function renderChart(node, lines, ticks, markedStep = null) {
  const toY = (score) => (100 * (ticks.at(-1) - score)) / (ticks.at(-1) - ticks[0]);
  const labels = ticks.map((tick) => String(tick).replace("-", "−"));
  const gridLines = ticks.flatMap((tick, i) => {
    const y = `${toY(tick)}%`;
    return [
      createSvg("line", { class: tick === 0 ? "axis" : "rule", x2: "100%", y1: y, y2: y }),
      createSvg("text", { x: -6, y, dy: "0.35em", "text-anchor": "end" }, labels[i]),
    ];
  });
  const xLabels = [0, 0.5, 1].map((fraction) =>
    createSvg(
      "text",
      { x: formatPercent(fraction), y: "100%", dy: "1.4em", "text-anchor": "middle" },
      formatPercent(fraction),
    ),
  );
  const curves = lines.map(({ x, y, colour }) => {
    const points = y.flatMap((score, i) =>
      score === null ? [] : [`${100 * x[i]},${toY(score)}`],
    );
    return createSvg("polyline", { points: points.join(" "), stroke: colour });
  });
  const [{ x, y } = {}] = lines;
  const marker = Number.isFinite(y?.[markedStep])
    ? [createSvg("circle", { cx: formatPercent(x[markedStep]), cy: `${toY(y[markedStep])}%`, r: 4.5 })]
    : [];
  const stretched = createSvg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, ...curves);
  node.style.setProperty("--label", `${Math.max(...labels.map(({ length }) => length))}ch`);
  node.replaceChildren(createSvg("svg", {}, ...gridLines, ...xLabels, stretched, ...marker));
}

/** Add a tooltip with the values of all `lines` at each step. */
export function addTooltips(node, lines) {
  const { x } = lines[0];
  const width = x[1] - x[0];
  const createBand = (fraction, step) => {
    const values = lines.map(({ name, y }) => `${name}: ${y[step].toPrecision(3)}`);
    const box = { x: `${100 * (fraction - width / 2)}%`, width: formatPercent(width), height: "100%" };
    return createSvg("rect", box, createSvg("title", {}, [formatPercent(fraction), ...values].join("\n")));
  };
  node.firstChild.append(...x.map(createBand));
}
