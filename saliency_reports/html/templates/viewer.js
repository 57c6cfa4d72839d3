// One shape under several methods, side by side.

import { ZOOM_STEP, addCameraControls, moveCamera } from "camera";
import { computeTicks, renderChart } from "charts";
import { formatPercent, getElement, readJson, renderButtons, renderSelect } from "dom";
import { selectValid, toOptions } from "dom";
import { drawScene } from "renderer";
import { applyPalette, buildScene, prepareView } from "scene";
import { saveSnapshot } from "snapshot";
import { DEBOUNCE_MS, VIEW_KEYS, observe, parseFragment, pushState, state } from "state";
import { updateState, updateStateDebounced } from "state";
import { unpack } from "unpack";

const MAX_PANELS = 4;
// Canvas pixels per CSS pixel. Exceeding the screen's ratio antialiases edges.
const FINAL_PIXEL_RATIO = Math.min(Math.max(1.5 * devicePixelRatio, 2), 4);
const CURVE_TYPES = ["deletion", "insertion"];
const MODES = ["surface", "points"];
const CURVE_COLOUR = "#5d6678";

const { names, firstMethods, steps: stepNotes } = readJson("viewer-data");
// In a notebook, two shapes may have the same name.
const viewKeys = names.map((name, i) => (names.indexOf(name) === i ? name : `${name} (${i + 1})`));
const panels = [];
let loaded = { index: -1, view: null };
let viewOrder = names.map((_, index) => index);

const getViewIndex = () => Math.max(viewKeys.indexOf(state.shape), 0);
const getVisiblePanels = () => panels.filter(({ root }) => !root.hidden);

/** Open a view in a new history entry, with the whole shape and its default camera. */
function openView(index, values = {}) {
  pushState({ shape: viewKeys[index], target: "", region: "", share: "", camera: "", ...values });
}

export function revealView(index, values) {
  openView(index, values);
  getElement("shape").focus({ preventScroll: true });
  getElement("viewer").scrollIntoView();
}

/** Set the view indices that the shape menu and the previous and next buttons follow. */
export function setViewOrder(indices) {
  viewOrder = indices;
  renderShapeMenu();
}

function renderShapeMenu() {
  const current = getViewIndex();
  const order = viewOrder.includes(current) ? viewOrder : [current, ...viewOrder];
  const options = order.map((index) => [index, viewKeys[index]]);
  renderSelect(getElement("shape"), options, current);
  for (const [id, offset] of Object.entries({ previous: -1, next: 1 })) {
    const index = order.at((order.indexOf(current) + offset) % order.length);
    Object.assign(getElement(id), { hidden: names.length < 2, onclick: () => openView(index) });
  }
}

/** Show the overview of the scan that contains the current view, with its box highlighted. */
function renderScanOverview() {
  for (const figure of document.querySelectorAll(".scan")) {
    for (const link of figure.querySelectorAll("a"))
      link.ariaCurrent = Number(link.dataset.view) === getViewIndex() ? "true" : null;
    figure.hidden = !figure.querySelector("[aria-current]");
  }
}

function addPanel() {
  const root = getElement("panel").content.firstElementChild.cloneNode(true);
  const find = (selector) => root.querySelector(selector);
  find("select").onchange = () => {
    const menus = getVisiblePanels().map((panel) => panel.find("select"));
    updateState({ method: menus.filter((menu) => !menu.disabled).map((menu) => menu.value) });
  };
  addCameraControls(find("canvas"));
  getElement("panels").append(root);
  panels.push({ root, find, canvas: find("canvas") });
}

/** Order `methods`: those in the URL, then the report's choice, then the rest. */
function orderMethods(methods) {
  const requested = state.method.filter((method) => methods.includes(method));
  const others = [...firstMethods, ...methods].filter(
    (method) => methods.includes(method) && !requested.includes(method),
  );
  return [...requested, ...new Set(others)].slice(0, methods.length);
}

/** Return the step nearest to the percentage in the URL, or else that of the whole shape. */
function findStep({ fractions }, curveType) {
  const requested = Number.parseFloat(state.share) / 100;
  if (Number.isNaN(requested)) return curveType === "deletion" ? 0 : fractions.length - 1;
  const errors = fractions.map((fraction) => Math.abs(fraction - requested));
  return errors.indexOf(Math.min(...errors));
}

function renderSlider({ fractions }, step, { verb, note }) {
  const amount = `most important ${formatPercent(fractions[step])} ${verb}`;
  const slider = getElement("step");
  Object.assign(slider, { max: fractions.length - 1, value: step, ariaValueText: amount });
  slider.oninput = () =>
    updateStateDebounced({ share: String(Math.round(100 * fractions[slider.value])) });
  getElement("amount").textContent = amount;
  getElement("step-note").textContent = note;
}

function renderPanel({ root, find, canvas }, geometry, heatmap, settings) {
  const { protocol, curveType, step, ticks } = settings;
  const scores = heatmap.protocols[protocol];
  const replay = scores?.[curveType];
  const methods = heatmap.regionKey ? [heatmap.method] : settings.methods;
  root.classList.toggle("unscored", !scores);
  root.classList.toggle("marked", Boolean(heatmap.warning));
  const options = methods.map((method) => [method, method]);
  renderSelect(find("select"), options, heatmap.method);
  find("select").disabled = methods.length < 2;
  for (const [selector, text] of Object.entries({
    ".mark": heatmap.warning,
    ".role": heatmap.role,
    ".prediction": heatmap.prediction,
    ".gap": scores && `gap ${scores.gap}`,
    ".measure": heatmap.measure,
    ".score": replay?.texts[step],
    ".caption": (replay ?? heatmap).caption,
    ".reliability": heatmap.reliability,
  }))
    find(selector).textContent = text ?? "";
  if (replay) {
    const line = { x: replay.fractions, y: replay.scores, colour: CURVE_COLOUR };
    renderChart(find(".chart"), [line], ticks, step);
  }
  canvas.ariaLabel = `${viewKeys[loaded.index]}, coloured by ${heatmap.method}`;
  canvas.scene = buildScene(geometry, heatmap, replay, settings);
}

function renderColourBar(heatmaps) {
  const heatmap =
    heatmaps.find(({ warning }) => !warning) ?? heatmaps.find(({ constant }) => !constant);
  getElement("scale").hidden = !heatmap;
  if (!heatmap) return;
  [getElement("low-end").textContent, getElement("high-end").textContent] = heatmap.barLabels;
  const bar = getElement("colour-bar");
  const colours = applyPalette(heatmap.palette, [...Array(bar.width).keys()], () => false);
  bar.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(colours), bar.width), 0, 0);
}

function renderView(view) {
  const targetKeys = view.targets.map(([key]) => key);
  const target = selectValid(targetKeys, state.target);
  const heatmaps = view.heatmaps.filter((map) => map.target === target && !map.regionKey);
  const regions = view.heatmaps.filter(({ regionKey }) => regionKey === state.region);
  const methods = heatmaps.map(({ method }) => method);
  const maps = orderMethods(methods)
    .slice(0, MAX_PANELS - regions.length)
    .map((method) => heatmaps[methods.indexOf(method)]);
  const shown = [...regions, ...maps];
  const protocols = [...new Set(heatmaps.flatMap((heatmap) => Object.keys(heatmap.protocols)))];
  const protocol = selectValid(protocols, state.protocol);
  const curveType = selectValid(CURVE_TYPES, state.curve);
  const mode = selectValid(MODES, state.mode);
  const replays = maps.flatMap((heatmap) => heatmap.protocols[protocol]?.[curveType] ?? []);
  const step = replays.length ? findStep(replays[0], curveType) : 0;
  const scores = replays.flatMap((replay) => replay.scores);
  const ticks = computeTicks(scores, maps[0].isProbability, 2);
  const frame = view.getFrame(shown[0].camera ?? view.camera, replays[0]?.levels > 1);

  getElement("prediction").textContent = view.prediction;
  getElement("sign-note").textContent = maps[0].signNote;
  for (const [key, options, current] of [
    ["target", view.targets, target],
    ["protocol", toOptions(protocols), protocol],
    ["curve", toOptions(CURVE_TYPES), curveType],
    ["mode", toOptions(MODES), mode],
  ])
    renderButtons(getElement(key), options, current, (value) => updateState({ [key]: value }));
  for (const id of ["controls", "step-note", "gap-hint"]) getElement(id).hidden = !replays.length;
  getElement("reliability-hint").hidden = !maps.some(({ reliability }) => reliability);
  if (replays.length) renderSlider(replays[0], step, stepNotes[protocol][curveType]);
  while (panels.length < shown.length) addPanel();
  getElement("panels").dataset.count = shown.length;
  panels.forEach(({ root }, index) => (root.hidden = index >= shown.length));
  const settings = { methods, protocol, curveType, step, mode, ticks, frame };
  shown.forEach((map, i) => renderPanel(panels[i], view.geometries[map.geometry], map, settings));
  getElement("removed-key").hidden = !getVisiblePanels().some((p) => p.canvas.scene.hasRemoved);
  renderColourBar(maps);
}

function paintPanels(pixelRatio) {
  for (const { canvas } of getVisiblePanels()) {
    const width = Math.round(canvas.clientWidth * pixelRatio);
    const height = Math.round(canvas.clientHeight * pixelRatio);
    if (width && height) drawScene(canvas.scene, Object.assign(canvas, { width, height }));
  }
}

// Changes within a frame are painted once, at low resolution. The final pass follows a pause.
let frameRequest, finalPaintTimer;
function schedulePaint() {
  getElement("viewer").ariaBusy = true;
  cancelAnimationFrame(frameRequest);
  clearTimeout(finalPaintTimer);
  frameRequest = requestAnimationFrame(() => {
    if (!loaded.view) return;
    paintPanels(1);
    getElement("viewer").ariaBusy = false;
    finalPaintTimer = setTimeout(paintPanels, DEBOUNCE_MS, FINAL_PIXEL_RATIO);
  });
}

async function renderViewer() {
  const index = getViewIndex();
  renderShapeMenu();
  renderScanOverview();
  getElement("no-view").hidden = !state.shape || viewKeys.includes(state.shape);
  if (index !== loaded.index) {
    getElement("viewer").ariaBusy = true;
    const request = (loaded = { index, view: null });
    request.view = prepareView(await unpack(getElement(`view-${index}`).textContent));
  }
  if (!loaded.view) return; // a later request is still being unpacked
  renderView(loaded.view);
  schedulePaint();
}

// A plain click on a link to a view keeps the rest of the state, such as the list's filters.
for (const link of document.querySelectorAll("a[data-view]"))
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const { method, target, region } = parseFragment(link.getAttribute("href"));
    revealView(Number(link.dataset.view), { target, region, ...(method.length && { method }) });
  };
getElement("shape").onchange = (event) => openView(Number(event.target.value));
getElement("step").onchange = () => updateState();
getElement("zoom-in").onclick = () => moveCamera(panels[0].canvas, { factor: ZOOM_STEP });
getElement("zoom-out").onclick = () => moveCamera(panels[0].canvas, { factor: 1 / ZOOM_STEP });
getElement("reset").onclick = () => updateState({ camera: "" });
getElement("save").onclick = () => saveSnapshot(viewKeys[loaded.index], getVisiblePanels());
observe([...VIEW_KEYS, "protocol"], renderViewer);
observe(["camera"], schedulePaint);
new ResizeObserver(schedulePaint).observe(getElement("panels"));
