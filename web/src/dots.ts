// Draws the fleet in one call, and lets the GPU move each dot from its last place to its new one.
// A GeoJSON source would cut all objects into tiles anew for every frame.
import type { CustomLayerInterface, CustomRenderMethodInput, Map as MapLibre } from "maplibre-gl";
import { channels, PALETTE } from "./colours";

export interface Dots {
  /** In Web Mercator, from 0 to 1. Places count from here, because 32 bits cannot span the Earth in metres. */
  origin: [number, number];
  /** For each dot: x and y before, x and y now, and its colour's number. */
  vertices: Float32Array;
}

const VERTEX = `
uniform mat4 matrix; uniform float progress, size; uniform vec3 palette[${PALETTE.length}];
attribute vec4 places; attribute float number; varying vec3 colour;
void main() {
  gl_Position = matrix * vec4(mix(places.xy, places.zw, progress), 0.0, 1.0);
  gl_PointSize = size;
  colour = palette[int(number)];
}`;
const FRAGMENT = `
precision mediump float; varying vec3 colour;
void main() { gl_FragColor = vec4(colour, 1.0) * (1.0 - smoothstep(0.35, 0.5, length(gl_PointCoord - 0.5))); }`;

type Gl = WebGLRenderingContext | WebGL2RenderingContext;

export class DotLayer implements CustomLayerInterface {
  readonly id = "dots";
  readonly type = "custom";
  private program: WebGLProgram | null = null;
  private buffer: WebGLBuffer | null = null;
  private dots: Dots = { origin: [0, 0], vertices: new Float32Array() };
  private uploaded = false;
  private glide = { start: 0, ms: 1 };

  constructor(private readonly map: MapLibre) {}

  show(dots: Dots, glideMs: number): void {
    [this.dots, this.uploaded, this.glide] = [dots, false, { start: performance.now(), ms: Math.max(glideMs, 1) }];
    this.map.triggerRepaint();
  }

  /** How far the dots have come, from 0 to 1. */
  progress(): number {
    return Math.min((performance.now() - this.glide.start) / this.glide.ms, 1);
  }

  onAdd(_: MapLibre, gl: Gl): void {
    this.program = gl.createProgram();
    for (const [type, source] of [
      [gl.VERTEX_SHADER, VERTEX],
      [gl.FRAGMENT_SHADER, FRAGMENT],
    ] as const) {
      const shader = gl.createShader(type) as WebGLShader;
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(this.program, shader);
    }
    gl.linkProgram(this.program);
    this.buffer = gl.createBuffer();
  }

  render(gl: Gl, { defaultProjectionData }: CustomRenderMethodInput): void {
    const {
      program,
      dots: { origin, vertices },
    } = this;
    if (!program || vertices.length === 0) return;
    gl.useProgram(program);
    gl.bindBuffer(gl.ARRAY_BUFFER, this.buffer);
    if (!this.uploaded) gl.bufferData(gl.ARRAY_BUFFER, vertices, gl.DYNAMIC_DRAW);
    this.uploaded = true;
    for (const [name, floats, offset] of [
      ["places", 4, 0],
      ["number", 1, 16],
    ] as const) {
      gl.enableVertexAttribArray(gl.getAttribLocation(program, name));
      gl.vertexAttribPointer(gl.getAttribLocation(program, name), floats, gl.FLOAT, false, 20, offset);
    }
    const main = Array.from(defaultProjectionData.mainMatrix);
    const x = origin[0] + Math.round((this.map.getCenter().lng + 180) / 360 - origin[0]);
    const matrix = main.map((value, at) =>
      at < 12 ? value : value + x * (main[at - 12] ?? 0) + origin[1] * (main[at - 8] ?? 0),
    );
    const dots = vertices.length / 5;
    const uniform = (name: string): WebGLUniformLocation | null => gl.getUniformLocation(program, name);
    gl.uniformMatrix4fv(uniform("matrix"), false, matrix);
    gl.uniform1f(uniform("progress"), this.progress());
    gl.uniform1f(uniform("size"), devicePixelRatio * Math.min(Math.max(16 - 2.8 * Math.log10(dots), 3), 12));
    gl.uniform3fv(
      uniform("palette"),
      PALETTE.flatMap(channels).map((value) => value / 255),
    );
    gl.drawArrays(gl.POINTS, 0, dots);
    if (this.progress() < 1) this.map.triggerRepaint();
  }
}
