#version 300 es
precision highp float;
const int MESH = 0, SPLATS = 1, SPHERES = 2;
const int REMOVED = 0, SOLID = 1, BLENDED = 2;
const vec3 LIGHT = normalize(vec3(-0.4, 0.65, 0.65));
const float HEADLIGHT = 0.25; // the fraction of the light that comes from the camera
const float AMBIENT = 0.63, DIFFUSE = 0.44;
const float SPECULAR = 0.1; // dark colours hide shading, so strong light also adds white
// Removed parts are hatched, because any flat pale colour resembles a signed map's midpoint.
const float HATCH_GREY = 0.62, HATCH_PERIOD = 0.04, MIN_HATCH_PIXELS = 5.0;
const float MERGED_DEPTH = 0.8; // in radii: splats this near the front one blend with it
const float SPLAT_OPACITY = 0.7;
uniform int kind, layer;
uniform vec3 scale;
uniform float pixelsPerUnit;
in vec3 viewPosition;
in vec4 vertexColour;
flat in mat2 conic;
flat in vec2 slopes;
flat in float radius;
out vec4 pixel;

void main() {
  vec3 normal = normalize(cross(dFdx(viewPosition), dFdy(viewPosition)));
  if ((vertexColour.a < 0.5) != (layer == REMOVED)) discard;
  float rise = 0.0, opacity = 1.0;
  if (kind != MESH) {
    vec2 offset = radius * (2.0 * gl_PointCoord - 1.0) * vec2(1, -1);
    float falloff = 1.0 - dot(offset, conic * offset);
    if (falloff < 0.0) discard;
    rise = kind == SPHERES ? radius * sqrt(falloff) : dot(slopes, offset);
    normal = normalize(kind == SPHERES ? vec3(offset, rise) : vec3(-slopes, 1));
    if (layer == BLENDED) {
      opacity = SPLAT_OPACITY * falloff * falloff;
      rise += MERGED_DEPTH * radius;
    }
  }
  gl_FragDepth = 0.5 + 0.5 * scale.z * (viewPosition.z + rise);
  float light = mix(max(dot(normal, LIGHT), 0.0), normal.z, HEADLIGHT);
  vec3 colour = vertexColour.rgb * (AMBIENT + DIFFUSE * light) + SPECULAR * light * light;
  float period = clamp(HATCH_PERIOD * pixelsPerUnit, MIN_HATCH_PIXELS, 4.0 * MIN_HATCH_PIXELS);
  bool isHatch = fract((gl_FragCoord.x + gl_FragCoord.y) / period) < 0.25;
  pixel = vec4(layer == REMOVED ? vec3(isHatch ? HATCH_GREY : 1.0) : colour, opacity);
}
