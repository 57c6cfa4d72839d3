#version 300 es
const float MIN_RADIUS = 0.9; // in pixelsPerUnit
uniform mat3 rotation;
uniform vec3 centre;
uniform vec3 scale;   // from the shape's units to clip space
uniform vec2 pan;
uniform float pixelsPerUnit;
layout(location = 0) in vec3 position;
layout(location = 1) in vec4 colour; // alpha is 0 where the point is removed
// A point is an ellipsoid, given by the Cholesky factor of its covariance.
layout(location = 2) in vec3 diagonal;
layout(location = 3) in vec3 lower;
out vec3 viewPosition;
out vec4 vertexColour;
flat out mat2 conic; // an offset v is within it where v · conic v < 1
flat out vec2 slopes;
flat out float radius;

void main() {
  viewPosition = rotation * (position - centre);
  vertexColour = colour;
  mat3 factor = rotation * mat3(diagonal.x, lower.x, lower.y, 0, diagonal.y, lower.z, 0, 0, diagonal.z);
  mat3 covariance = factor * transpose(factor);
  mat2 projected = mat2(covariance) + mat2(pow(MIN_RADIUS / pixelsPerUnit, 2.0));
  conic = inverse(projected);
  slopes = conic * covariance[2].xy;
  radius = sqrt(max(projected[0][0], projected[1][1]));
  gl_Position = vec4((viewPosition + vec3(pan, 0)) * scale, 1);
  gl_PointSize = 2.0 * radius * pixelsPerUnit;
}
