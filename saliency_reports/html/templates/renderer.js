// One WebGL context renders every scene, and each panel keeps a 2-D copy. This avoids the
// browser's limit on contexts, and lets the panels print.

import { getCamera } from "camera";
import { createElement, getElement } from "dom";
import { drawOverlay } from "overlay";
import { computeAxes, computeScale } from "projection";

const KINDS = { mesh: 0, splats: 1, spheres: 2 };
const LAYERS = { removed: 0, solid: 1, blended: 2 };
const SPLAT_BYTES = 6 * Float32Array.BYTES_PER_ELEMENT;
const OCCLUSION_RADIUS = 0.05;
const OCCLUSION_DEPTHS = { mesh: [0.005, 0.08], splats: [0.05, 0.25], spheres: [0.05, 0.4] };

class Renderer {
  /** Null where the browser has no WebGL 2. */
  static create() {
    const gl = createElement("canvas").getContext("webgl2", {
      antialias: false,
      alpha: false,
      depth: false,
    });
    return gl && new Renderer(gl);
  }

  constructor(gl) {
    this.gl = gl;
    this.buffers = new WeakMap();
    this.programs = { shape: this.compileProgram("shape"), occlusion: this.compileProgram("occlusion") };
    this.target = gl.createFramebuffer();
    this.textures = [gl.createTexture(), gl.createTexture()];
    gl.blendFunc(gl.SRC_ALPHA, gl.ONE_MINUS_SRC_ALPHA);
    gl.clearColor(1, 1, 1, 1);
  }

  compileProgram(name) {
    const { gl } = this;
    const program = gl.createProgram();
    for (const [extension, type] of [
      ["vert", gl.VERTEX_SHADER],
      ["frag", gl.FRAGMENT_SHADER],
    ]) {
      const shader = gl.createShader(type);
      gl.shaderSource(shader, getElement(`${name}.${extension}`).textContent);
      gl.compileShader(shader);
      gl.attachShader(program, shader);
    }
    gl.linkProgram(program);
    return program;
  }

  /** Switch to a program, and return the lookup of its uniforms. */
  useProgram(name) {
    this.gl.useProgram(this.programs[name]);
    return (uniform) => this.gl.getUniformLocation(this.programs[name], uniform);
  }

  resize(width, height) {
    const { gl } = this;
    if (this.size === `${width} ${height}`) return;
    this.size = `${width} ${height}`;
    Object.assign(gl.canvas, { width, height });
    gl.viewport(0, 0, width, height);
    [
      [gl.COLOR_ATTACHMENT0, gl.RGBA8, gl.RGBA, gl.UNSIGNED_BYTE],
      [gl.DEPTH_ATTACHMENT, gl.DEPTH_COMPONENT32F, gl.DEPTH_COMPONENT, gl.FLOAT],
    ].forEach(([attachment, storage, format, type], unit) => {
      gl.activeTexture(gl.TEXTURE0 + unit);
      gl.bindTexture(gl.TEXTURE_2D, this.textures[unit]);
      gl.texImage2D(gl.TEXTURE_2D, 0, storage, width, height, 0, format, type, null);
      for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) {
        gl.texParameteri(gl.TEXTURE_2D, filter, gl.NEAREST);
      }
      gl.framebufferTexture2D(gl.FRAMEBUFFER, attachment, gl.TEXTURE_2D, this.textures[unit], 0);
    });
  }

  /** Each array is uploaded once, and its buffer is collected with it. */
  bindArray(target, array) {
    const { gl, buffers } = this;
    const isNew = !buffers.has(array);
    if (isNew) buffers.set(array, gl.createBuffer());
    gl.bindBuffer(target, buffers.get(array));
    if (isNew) gl.bufferData(target, array, gl.STATIC_DRAW);
  }

  drawShape({ kind, positions, colours, splats, faces, frame, hasRemoved }, camera, pixelsPerUnit) {
    const { gl } = this;
    const getUniform = this.useProgram("shape");
    gl.uniformMatrix3fv(getUniform("rotation"), true, computeAxes(camera).flat());
    gl.uniform3fv(getUniform("centre"), frame.centre);
    gl.uniform3f(
      getUniform("scale"),
      (2 * pixelsPerUnit) / gl.canvas.width,
      (2 * pixelsPerUnit) / gl.canvas.height,
      -1 / frame.depth,
    );
    gl.uniform2f(getUniform("pan"), camera.right, camera.up);
    gl.uniform1f(getUniform("pixelsPerUnit"), pixelsPerUnit);
    [
      [positions, 3, gl.FLOAT, 0, 0],
      [colours, 4, gl.UNSIGNED_BYTE, 0, 0],
      [splats, 3, gl.FLOAT, SPLAT_BYTES, 0],
      [splats, 3, gl.FLOAT, SPLAT_BYTES, SPLAT_BYTES / 2],
    ].forEach(([array, size, type, stride, offset], location) => {
      if (!array) return gl.disableVertexAttribArray(location);
      this.bindArray(gl.ARRAY_BUFFER, array);
      gl.enableVertexAttribArray(location);
      gl.vertexAttribPointer(location, size, type, true, stride, offset);
    });
    if (faces) this.bindArray(gl.ELEMENT_ARRAY_BUFFER, faces);
    const drawLayer = (layer) => {
      gl.uniform1i(getUniform("layer"), LAYERS[layer]);
      gl.uniform1i(getUniform("kind"), KINDS.mesh);
      if (faces) gl.drawElements(gl.TRIANGLES, faces.length, gl.UNSIGNED_INT, 0);
      gl.uniform1i(getUniform("kind"), kind === "splats" ? KINDS.splats : KINDS.spheres);
      if (splats) gl.drawArrays(gl.POINTS, 0, positions.length / 3);
    };
    gl.enable(gl.DEPTH_TEST);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    if (hasRemoved) {
      // Removed parts are hatched, and never occlude the remaining ones.
      drawLayer("removed");
      gl.clear(gl.DEPTH_BUFFER_BIT);
    }
    drawLayer("solid");
    if (kind === "splats") {
      gl.enable(gl.BLEND);
      gl.depthMask(false);
      drawLayer("blended");
      gl.depthMask(true);
      gl.disable(gl.BLEND);
    }
    gl.disable(gl.DEPTH_TEST);
  }

  drawOcclusion({ kind, frame }, pixelsPerUnit) {
    const { gl } = this;
    const getUniform = this.useProgram("occlusion");
    gl.uniform1i(getUniform("depths"), 1);
    gl.uniform1f(getUniform("radius"), OCCLUSION_RADIUS * pixelsPerUnit);
    gl.uniform2fv(
      getUniform("depthRange"),
      OCCLUSION_DEPTHS[kind].map((depth) => depth / (2 * frame.depth)),
    );
    gl.drawArrays(gl.TRIANGLES, 0, 3);
  }

  /** Return a canvas with the scene, valid until the next call. */
  draw(scene, camera, width, height) {
    const { gl } = this;
    const pixelsPerUnit = computeScale(scene.frame, camera, width, height);
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.target);
    this.resize(width, height);
    this.drawShape(scene, camera, pixelsPerUnit);
    gl.bindFramebuffer(gl.FRAMEBUFFER, null);
    this.drawOcclusion(scene, pixelsPerUnit);
    return gl.canvas;
  }
}

let renderer;

/** Draw `scene` so that it fills the 2-D `canvas`. */
export function drawScene(scene, canvas) {
  if (renderer === undefined || renderer?.gl.isContextLost()) renderer = Renderer.create();
  getElement("no-webgl").hidden = Boolean(renderer);
  if (!renderer) return;
  const [context, camera] = [canvas.getContext("2d"), getCamera(scene)];
  context.drawImage(renderer.draw(scene, camera, canvas.width, canvas.height), 0, 0);
  drawOverlay(context, scene, camera);
}
