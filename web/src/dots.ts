// Draws the fleet in one call, and lets the GPU move each dot from its last place to its new one.
// A GeoJSON source would cut all objects into tiles anew for every frame.
import type { CustomLayerInterface, CustomRenderMethodInput, Map as MapLibre } from "maplibre-gl";

export interface Dots {
  /** In Web Mercator, from 0 to 1. Places count from here, because 32 bits cannot span the Earth in metres. */
  origin: [number, number];
  /** For each dot: x and y before, x and y now, its colour's three channels, and its heading in degrees or -1. */
  vertices: Float32Array;
}

const FLOATS = 8;
const VERTEX = `
uniform mat4 matrix; uniform float progress, size;
attribute vec4 places, looks; varying vec3 colour, forward;
void main() {
  gl_Position = matrix * vec4(mix(places.xy, places.zw, progress), 0.0, 1.0);
  gl_PointSize = looks.w < 0.0 ? size : 1.8 * size;
  colour = looks.rgb / 255.0;
  forward = vec3(sin(radians(looks.w)), -cos(radians(looks.w)), step(0.0, looks.w));
}`;
/** A disc, or with a heading an arrowhead. */
const FRAGMENT = `
precision mediump float; varying vec3 colour, forward;
void main() {
  vec2 at = gl_PointCoord - 0.5;
  float ahead = dot(at, forward.xy), aside = abs(at.x * forward.y - at.y * forward.x);
  float arrow = max(aside - 0.38 * (0.5 - ahead), -0.18 - ahead - 0.55 * aside);
  float outside = forward.z > 0.5 ? smoothstep(-0.04, 0.04, arrow) : smoothstep(0.35, 0.5, length(at));
  gl_FragColor = vec4(colour, 1.0) * (1.0 - outside);
}`;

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
      ["looks", 4, 16],
    ] as const) {
      gl.enableVertexAttribArray(gl.getAttribLocation(program, name));
      gl.vertexAttribPointer(gl.getAttribLocation(program, name), floats, gl.FLOAT, false, 4 * FLOATS, offset);
    }
    const main = Array.from(defaultProjectionData.mainMatrix);
    const x = origin[0] + Math.round((this.map.getCenter().lng + 180) / 360 - origin[0]);
    const matrix = main.map((value, at) =>
      at < 12 ? value : value + x * (main[at - 12] ?? 0) + origin[1] * (main[at - 8] ?? 0),
    );
    const dots = vertices.length / FLOATS;
    const uniform = (name: string): WebGLUniformLocation | null => gl.getUniformLocation(program, name);
    gl.uniformMatrix4fv(uniform("matrix"), false, matrix);
    gl.uniform1f(uniform("progress"), this.progress());
    gl.uniform1f(uniform("size"), devicePixelRatio * Math.min(Math.max(16 - 2.8 * Math.log10(dots), 3), 12));
    gl.drawArrays(gl.POINTS, 0, dots);
    if (this.progress() < 1) this.map.triggerRepaint();
  }
}
