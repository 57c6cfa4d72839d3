#version 300 es
// Screen-space ambient occlusion, which makes the edges of box-like shapes visible.
precision highp float;
const int DIRECTIONS = 6;
const float STRENGTH = 0.42;
uniform highp sampler2D colours, depths;
uniform float radius;        // in pixels
uniform vec2 depthRange;    // where darkening starts, and where it is full
out vec4 pixel;

void main() {
  ivec2 centre = ivec2(gl_FragCoord.xy);
  pixel = vec4(texelFetch(colours, centre, 0).rgb, 1);
  float depth = texelFetch(depths, centre, 0).r;
  if (depth == 1.0) return;
  ivec2 last = textureSize(depths, 0) - 1;
  float occlusion = 0.0;
  for (int i = 0; i < DIRECTIONS; i++) {
    float angle = 2.4 * float(i); // the golden angle spreads few samples evenly
    ivec2 step = ivec2(radius * float(i + 1) / float(DIRECTIONS) * vec2(cos(angle), sin(angle)));
    float one = texelFetch(depths, clamp(centre + step, ivec2(0), last), 0).r;
    float other = texelFetch(depths, clamp(centre - step, ivec2(0), last), 0).r;
    // On a plane, however tilted, the two sides cancel.
    occlusion += smoothstep(depthRange.x, depthRange.y, 2.0 * depth - one - other);
  }
  pixel.rgb *= 1.0 - STRENGTH * occlusion / float(DIRECTIONS);
}
