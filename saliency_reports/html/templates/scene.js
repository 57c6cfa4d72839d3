// Conversion of an unpacked view to the renderer's arrays.

import { readJson } from "dom";
import { fitFrame } from "projection";

const NO_VALUE = 256; // the palette row after the colour map
const { gridSteps, weightSteps } = readJson("viewer-data");

const dequantise = (values) => Float32Array.from(values, (value) => value / gridSteps);
/** A sphere is a splat whose Cholesky factor has its radius on the diagonal. */
const toSpheres = (count, getRadius) =>
  new Float32Array(6 * count).map((_, i) => (i % 6 < 3 ? getRadius(Math.floor(i / 6)) : 0));

/** Convert the view's integer arrays in place, and fit a frame for each map's default camera. */
export function prepareView(view) {
  for (const geometry of view.geometries) {
    const { surface } = geometry;
    for (const key of ["levels", "region", "boxEdges"]) geometry[key] = dequantise(geometry[key]);
    surface.positions = dequantise(surface.positions);
    surface.faces &&= Uint32Array.from(surface.faces);
    surface.splats &&= dequantise(surface.splats);
    if (surface.radii)
      surface.splats = toSpheres(surface.radii.length, (i) => surface.radii[i] / gridSteps);
  }
  const [{ surface, levels, boxEdges, pointRadius }] = view.geometries;
  view.getFrame = (camera, isSmoothed) =>
    fitFrame([surface.positions, boxEdges, ...(isSmoothed ? [levels] : [])], camera, pointRadius);
  return view;
}

/** Return each sampled point's weights on the smoothing levels at `step`; null if it is removed. */
function getLevelWeights({ count }, replay, step) {
  if (!replay) return Array(count).fill([weightSteps]);
  const rows = [];
  for (let start = 0; start < replay.weights.length; start += replay.levels) {
    const row = replay.weights.subarray(start, start + replay.levels);
    rows.push(row.some(Boolean) ? row : null);
  }
  return Array.from(replay.codes.subarray(step * count, (step + 1) * count), (code) => rows[code]);
}

/** Return RGBA for each palette index. Alpha is 0 where `isRemoved`. */
export function applyPalette(palette, indices, isRemoved) {
  const colours = new Uint8Array(4 * indices.length);
  indices.forEach((index, i) => {
    for (let channel = 0; channel < 3; channel++)
      colours[4 * i + channel] = palette[3 * index + channel];
    colours[4 * i + 3] = isRemoved(i) ? 0 : 255;
  });
  return colours;
}

function blendLevels({ count, levels, region }, weights) {
  const positions = new Float32Array(3 * count + region.length);
  weights.forEach((row, point) =>
    (row ?? [weightSteps]).forEach((weight, level) => {
      for (let axis = 0; axis < 3; axis++)
        positions[3 * point + axis] +=
          (weight / weightSteps) * levels[3 * (level * count + point) + axis];
    }),
  );
  positions.set(region, 3 * count);
  return positions;
}

/** Return the shape at one step of a replay. Smoothed points leave the surface, so it is omitted. */
export function buildScene(geometry, heatmap, replay, { step, mode, frame }) {
  const weights = getLevelWeights(geometry, replay, step);
  const { boxEdges, scaleBar, pointRadius } = geometry;
  const common = { hasRemoved: weights.includes(null), frame, boxEdges, scaleBar };
  if (mode === "surface" && weights.every((row) => !row || row[0] === weightSteps)) {
    const { positions, faces, splats, radii, nearest, paleColours } = geometry.surface;
    const isRemoved = (vertex) => weights[nearest[vertex]] === null;
    const colours = applyPalette(heatmap.palette, heatmap.surfaceIndices, isRemoved);
    if (paleColours)
      heatmap.surfaceIndices.forEach((index, i) => {
        if (index === NO_VALUE) colours.set(paleColours.subarray(3 * i, 3 * i + 3), 4 * i);
      });
    const kind = faces ? "mesh" : radii ? "spheres" : "splats";
    return { ...common, kind, positions, faces, splats, colours };
  }
  return {
    ...common,
    kind: "spheres",
    positions: blendLevels(geometry, weights),
    splats: toSpheres(heatmap.indices.length, () => pointRadius),
    colours: applyPalette(heatmap.palette, heatmap.indices, (point) => weights[point] === null),
  };
}
