// The orthographic projection of a shape into its panel, with z up.

const FILL = 0.95;
const MAX_OUTLINE_POINTS = 4000;

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];

/** Return the camera's right, up and backward axes. */
export function computeAxes({ azimuth, elevation }) {
  const [a, e] = [azimuth, elevation].map((degrees) => (degrees * Math.PI) / 180);
  return [
    [-Math.sin(a), Math.cos(a), 0],
    [-Math.cos(a) * Math.sin(e), -Math.sin(a) * Math.sin(e), Math.cos(e)],
    [Math.cos(a) * Math.cos(e), Math.sin(a) * Math.cos(e), Math.sin(e)],
  ];
}

/** Return the frame that centres `clouds`, each a flat array of x, y and z, for `camera`. */
export function fitFrame(clouds, camera, margin) {
  const points = clouds.flatMap((cloud) => {
    const stride = Math.ceil(cloud.length / 3 / MAX_OUTLINE_POINTS) || 1;
    const length = Math.ceil(cloud.length / 3 / stride);
    return Array.from({ length }, (_, i) => cloud.subarray(3 * i * stride, 3 * i * stride + 3));
  });
  const axes = computeAxes(camera);
  const midpoints = axes.map((axis) => {
    const coordinates = points.map((point) => dot(point, axis));
    return (Math.min(...coordinates) + Math.max(...coordinates)) / 2;
  });
  const centre = [0, 1, 2].map((i) => dot(midpoints, [axes[0][i], axes[1][i], axes[2][i]]));
  const offsets = points.map((point) => centre.map((value, i) => point[i] - value));
  const radius = Math.max(...offsets.map((offset) => Math.hypot(...offset)));
  return { camera, centre, offsets, margin, depth: 2 * (radius + margin) };
}

/** Return pixels per unit. The shape fills the panel, and shrinks where a rotation would clip it. */
export function computeScale(frame, camera, width, height) {
  const scales = [frame.camera, camera].flatMap((view) => {
    const axes = computeAxes(view);
    const getExtent = (axis) =>
      frame.offsets.reduce((max, offset) => Math.max(max, Math.abs(dot(offset, axis))), 0);
    return [width, height].map((side, i) => side / 2 / (getExtent(axes[i]) + frame.margin));
  });
  return FILL * camera.zoom * Math.min(...scales);
}

/** Return the offset of `point` from the panel's centre, rightward and downward, in units. */
export function projectPoint(point, frame, camera) {
  const [right, up] = computeAxes(camera);
  const offset = frame.centre.map((value, i) => point[i] - value);
  return [dot(offset, right) + camera.right, -dot(offset, up) - camera.up];
}
