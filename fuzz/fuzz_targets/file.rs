//! Any file gives an error, or events that can be written out.
#![no_main]

use std::io::Cursor;
use std::ops::ControlFlow;

use hexwake_files::{Input, Options, import};
use hexwake_model::render::Style;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    // The Parquet library panics on damaged files. Import catches that, but the fuzzer would not let it.
    if file.starts_with(b"PAR1") {
        return;
    }
    let id_value = file.len().is_multiple_of(2).then(|| "1".into());
    let options = Options { kind: Some("bus".into()), id_value, ..Options::default() };
    let _ = import(Input::stream(Cursor::new(file.to_vec())), &options, &mut |_| {}, &mut |event| {
        Style::default().write_line(event, &mut Vec::new());
        ControlFlow::Continue(())
    });
});
