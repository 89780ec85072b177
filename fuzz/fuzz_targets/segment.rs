//! A segment with any bytes changed gives events or an error, even if its checksums are made to match.
#![no_main]

libfuzzer_sys::fuzz_target!(|changes: Vec<(u16, u8)>| hexwake_store::read_damaged_segment(&changes));
