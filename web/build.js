// Bundles the page into dist/. Cargo runs this on a copy of the directory.
import { copyFile } from "node:fs/promises";
import { build } from "esbuild";

await build({
  entryPoints: [
    { in: "src/main.ts", out: "app" },
    { in: "src/style.css", out: "app" },
    { in: "src/fleet-worker.ts", out: "fleet-worker" },
  ],
  bundle: true,
  minify: true,
  target: "es2022",
  outdir: "dist",
  logLevel: "warning",
});
await copyFile("src/index.html", "dist/index.html");
await copyFile("node_modules/world-atlas/land-10m.json", "dist/land.json");
