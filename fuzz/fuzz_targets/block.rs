//! Any bytes decode to a block or to an error.
#![no_main]

libfuzzer_sys::fuzz_target!(|value: &[u8]| {
    let _ = hexwake_store::Block::default().decode(0, value);
});
