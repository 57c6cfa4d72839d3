// A detection's box and a scale bar, drawn over a rendered scene.

import { computeScale, projectPoint } from "projection";

const COLOUR = "#1c2230";
const MAX_BAR_FRACTION = 0.3;

export function drawOverlay(context, { frame, boxEdges, scaleBar }, camera) {
  const { width, height } = context.canvas;
  const scale = computeScale(frame, camera, width, height);
  const fontSize = Math.min(width, height) / 26;
  context.strokeStyle = context.fillStyle = COLOUR;
  context.lineWidth = Math.max(width / 500, 1);
  context.font = `${fontSize}px system-ui, sans-serif`;
  context.beginPath();
  for (let i = 0; i < boxEdges.length; i += 3) {
    const [x, y] = projectPoint(boxEdges.subarray(i, i + 3), frame, camera);
    context[i % 2 ? "lineTo" : "moveTo"](width / 2 + scale * x, height / 2 + scale * y);
  }
  context.stroke();
  if (!scaleBar) return;
  const { length: unitLength, unit } = scaleBar;
  const maxLength = (MAX_BAR_FRACTION * width * unitLength) / scale;
  const power = 10 ** Math.floor(Math.log10(maxLength));
  const length = power * [5, 2, 1].find((factor) => factor * power <= maxLength);
  context.fillRect(fontSize / 2, height - fontSize / 2, (length * scale) / unitLength, fontSize / 6);
  context.fillText(`${Number(length.toPrecision(1))} ${unit}`, fontSize / 2, height - 0.8 * fontSize);
}
