// Rotation, zoom and panning by mouse, touch and keyboard. All panels share one camera.

import { clamp } from "dom";
import { computeScale } from "projection";
import { state, updateState, updateStateDebounced } from "state";

const CAMERA_FIELDS = ["azimuth", "elevation", "zoom", "right", "up"];
const ZOOM_RANGE = [0.3, 12];
export const ZOOM_STEP = 1.2;
const DEGREES_PER_PIXEL = 0.5;
const WHEEL_NOTCH = 100;
const PIXELS_PER_KEY = 20;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ZOOM_KEYS = { "+": ZOOM_STEP, "=": ZOOM_STEP, "-": 1 / ZOOM_STEP };

/** Return the camera in the URL, or else the scene's default. */
export function getCamera({ frame }) {
  const values = state.camera.split("_").map(Number);
  const isValid = values.length === CAMERA_FIELDS.length && values.every(Number.isFinite);
  const [azimuth, elevation, zoom, right, up] = isValid
    ? values
    : [frame.camera.azimuth, frame.camera.elevation, 1, 0, 0];
  return { azimuth, elevation, zoom: clamp(zoom, ...ZOOM_RANGE), right, up };
}

/** Rotate by a drag of `dx` and `dy` pixels, or pan if `isPan`, and multiply the zoom by `factor`. */
export function moveCamera(canvas, { dx = 0, dy = 0, isPan = false, factor = 1 }) {
  if (!canvas.scene) return;
  const camera = getCamera(canvas.scene);
  if (isPan) {
    const scale = computeScale(canvas.scene.frame, camera, canvas.clientWidth, canvas.clientHeight);
    camera.right += dx / scale;
    camera.up -= dy / scale;
  } else {
    camera.azimuth = (camera.azimuth - dx * DEGREES_PER_PIXEL) % 360;
    camera.elevation = clamp(camera.elevation + dy * DEGREES_PER_PIXEL, -90, 90);
  }
  camera.zoom = clamp(camera.zoom * factor, ...ZOOM_RANGE);
  const values = CAMERA_FIELDS.map((field) => Number(camera[field].toFixed(3)));
  updateStateDebounced({ camera: values.join("_") });
}

export function addCameraControls(canvas) {
  const pointers = new Map();
  let cameraBeforeDrag;
  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    cameraBeforeDrag = state.camera;
  };
  canvas.onpointermove = (event) => {
    const previous = pointers.get(event.pointerId);
    if (!previous) return;
    pointers.set(event.pointerId, event);
    const other = [...pointers.values()].find((pointer) => pointer !== event);
    const getDistance = ({ clientX, clientY }) =>
      Math.hypot(clientX - other.clientX, clientY - other.clientY) || 1;
    moveCamera(canvas, {
      dx: (event.clientX - previous.clientX) / pointers.size,
      dy: (event.clientY - previous.clientY) / pointers.size,
      isPan: event.shiftKey || Boolean(other),
      factor: other ? getDistance(event) / getDistance(previous) : 1,
    });
  };
  canvas.onpointerup = (event) => pointers.delete(event.pointerId) && updateState();
  // The browser took the swipe for scrolling, so the rotation of its first pixels is undone.
  canvas.onpointercancel = (event) =>
    pointers.delete(event.pointerId) && updateState({ camera: cameraBeforeDrag });
  canvas.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    moveCamera(canvas, { factor: ZOOM_STEP ** -clamp(event.deltaY / WHEEL_NOTCH, -1, 1) });
  };
  canvas.onkeydown = (event) => {
    const [arrow, factor] = [ARROWS[event.key], ZOOM_KEYS[event.key]];
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    if (hasModifier || !(arrow || factor || event.key === "0")) return;
    event.preventDefault();
    if (event.key === "0") return updateState({ camera: "" });
    const [dx, dy] = (arrow ?? [0, 0]).map((sign) => sign * PIXELS_PER_KEY);
    moveCamera(canvas, { dx, dy, isPan: event.shiftKey, factor });
  };
}
