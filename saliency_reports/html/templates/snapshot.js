// Export of the panels as one PNG, with their scores and colour bar.

import { createElement, getElement } from "dom";
import { drawScene } from "renderer";

const [PANEL_WIDTH, MARGIN, LINE_HEIGHT, FONT_SIZE, BAR_WIDTH] = [900, 40, 56, 32, 360];
const OVERSAMPLING = 2;

const joinTexts = (...texts) => texts.filter(Boolean).join(" · ");
const getVisibleText = (node) => (node?.checkVisibility() ? node.textContent : "");

export function saveSnapshot(name, panels) {
  const { clientWidth, clientHeight } = panels[0].canvas;
  const height = Math.round((PANEL_WIDTH * clientHeight) / clientWidth);
  const output = createElement("canvas", {
    width: panels.length * PANEL_WIDTH + 2 * MARGIN,
    height: height + 6 * LINE_HEIGHT + MARGIN,
  });
  const context = output.getContext("2d");
  const [centre, textWidth] = [output.width / 2, output.width - 2 * MARGIN];
  const drawText = (text, x, y, maxWidth, { weight = "", textAlign = "center" } = {}) => {
    const font = `${weight} ${FONT_SIZE}px system-ui, sans-serif`;
    Object.assign(context, { font, textAlign, fillStyle: "#1c2230" }).fillText(text, x, y, maxWidth);
  };
  context.fillStyle = "white";
  context.fillRect(0, 0, output.width, output.height);

  const subtitle = joinTexts(
    getVisibleText(getElement("prediction")).replace(/\.$/, ""),
    getVisibleText(getElement("target").querySelector("[aria-pressed=true]")),
    getVisibleText(getElement("amount")),
  );
  drawText(name, centre, LINE_HEIGHT, textWidth, { weight: "bold" });
  drawText(subtitle, centre, 2 * LINE_HEIGHT, textWidth);
  const size = { width: OVERSAMPLING * PANEL_WIDTH, height: OVERSAMPLING * height };
  const buffer = createElement("canvas", size);
  panels.forEach(({ find, canvas }, index) => {
    const x = MARGIN + (index + 0.5) * PANEL_WIDTH;
    const readTexts = (...selectors) => selectors.map((selector) => getVisibleText(find(selector)));
    drawScene(canvas.scene, buffer);
    context.drawImage(buffer, x - PANEL_WIDTH / 2, 2.5 * LINE_HEIGHT, PANEL_WIDTH, height);
    const title = joinTexts(find("select").value, ...readTexts(".role", ".mark"));
    drawText(title, x, height + 3.5 * LINE_HEIGHT, PANEL_WIDTH, { weight: "bold" });
    drawText(joinTexts(...readTexts(".readout", ".gap")), x, height + 4.5 * LINE_HEIGHT, PANEL_WIDTH);
  });
  if (!getElement("scale").hidden) {
    const [y, offset, barHeight] = [height + 6 * LINE_HEIGHT, (BAR_WIDTH + MARGIN) / 2, 24];
    const bar = getElement("colour-bar");
    context.drawImage(bar, centre - BAR_WIDTH / 2, y - barHeight, BAR_WIDTH, barHeight);
    const [low, high] = ["low-end", "high-end"].map((id) => getElement(id).textContent);
    drawText(low, centre - offset, y, textWidth / 2 - offset, { textAlign: "right" });
    drawText(high, centre + offset, y, textWidth / 2 - offset, { textAlign: "left" });
  }
  createElement("a", { download: `${name}.png`, href: output.toDataURL() }).click();
}
