//! Bundles the page with npm, in Cargo's output directory. Without npm, the page says what is missing.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const ASSETS: [&str; 4] = ["app.js", "app.css", "fleet-worker.js", "land.json"];

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    let _ = fs::remove_dir_all(out.join("src"));
    fs::create_dir(out.join("src"))?;
    let sources = fs::read_dir("src")?.map(|file| Ok(file?.path())).collect::<io::Result<Vec<_>>>()?;
    println!("cargo:rerun-if-changed=src");
    for path in ["package.json", "package-lock.json", "build.js"].map(PathBuf::from).into_iter().chain(sources) {
        println!("cargo:rerun-if-changed={}", path.display());
        fs::copy(&path, out.join(&path))?;
    }
    if let Err(error) = run(&out, "npm ci --omit=dev --ignore-scripts --no-audit --no-fund --prefer-offline") {
        println!("cargo:warning=Hexwake is built without its map, because `npm ci` failed: {error}");
        fs::create_dir_all(out.join("dist"))?;
        fs::copy("src/missing.html", out.join("dist/index.html"))?;
        return ASSETS.iter().try_for_each(|name| fs::write(out.join("dist").join(name), ""));
    }
    run(&out, "node build.js")
}

fn run(dir: &Path, command: &str) -> io::Result<()> {
    let mut words = command.split(' ');
    let output = Command::new(words.next().expect("a program")).args(words).current_dir(dir).output()?;
    let complaint = || io::Error::other(String::from_utf8_lossy(&output.stderr).replace('\n', " "));
    output.status.success().then_some(()).ok_or_else(complaint)
}
