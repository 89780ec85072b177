use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let files = protox::compile(["tablets.proto"], ["proto"])?;
    std::fs::write(std::path::Path::new(&std::env::var("OUT_DIR")?).join("descriptors.bin"), files.encode_to_vec())?;
    prost_build::Config::new()
        .extern_path(".hexwake.stored.Event", "crate::Event")
        // Few visits have one, and there may be millions of them.
        .boxed(".hexwake.stored.Visit.pending")
        .boxed(".hexwake.tablets.Answer.events")
        .compile_fds(files)?;
    Ok(())
}
