//! Any record gives refusals, or events that come back the same from both plain forms.
#![no_main]

use hexwake_decode::{Decoder, Format, RecordContext, protobuf};
use hexwake_model::render::Style;

libfuzzer_sys::fuzz_target!(|record: &[u8]| {
    for format in [Format::default(), Format::GtfsRealtime { kind: "bus".into() }] {
        Decoder::new(format).record(record, RecordContext::default(), |event| {
            let Ok(event) = event else { return };
            let (mut line, mut batch) = (Vec::new(), Vec::new());
            Style::default().write_line(event, &mut line);
            protobuf::append(event, &mut batch);
            for form in [line, batch] {
                Decoder::default().record(&form, RecordContext::default(), |again| assert_eq!(again, Ok(event)));
            }
        });
    }
});
