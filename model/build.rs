fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let files = protox::compile(["tablets.proto"], ["proto"])?;
    tonic_prost_build::configure()
        .extern_path(".hexwake.stored.Event", "crate::Event")
        // Few visits have one, and there may be millions of them.
        .boxed(".hexwake.stored.Visit.pending")
        .compile_fds(files)?;
    // Only tests use this one: they hold the hand-written codec against the published schema.
    tonic_prost_build::configure().compile_fds(protox::compile(["events.proto"], ["proto"])?)?;
    Ok(())
}
