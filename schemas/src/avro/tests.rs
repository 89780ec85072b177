//! The bounds. Records from a real serializer are in the system tests.

use super::*;

fn refusal(field_type: &str, bytes: &[u8]) -> String {
    let schema = format!(r#"{{"type":"record","name":"R","fields":[{{"name":"a","type":{field_type}}}]}}"#);
    Avro::parse([&*schema]).unwrap().decode(bytes).unwrap_err().detail
}

#[test]
fn no_schema_makes_a_record_unpack_without_end() {
    let many = [0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f, 0];
    assert!(refusal(r#"{"type":"array","items":"null"}"#, &many).contains("unpacks to over 128 MiB"));
    assert!(refusal(r#""R""#, &[]).contains("over 32 levels"));
    // Each level has the one below twice.
    let doubled = (1..30).fold(r#"{"type":"record","name":"L0","fields":[]}"#.to_owned(), |below, level| {
        let fields = format!(r#"{{"name":"a","type":{below}}},{{"name":"b","type":"L{}"}}"#, level - 1);
        format!(r#"{{"type":"record","name":"L{level}","fields":[{fields}]}}"#)
    });
    assert!(refusal(&doubled, &[]).contains("unpacks to over 128 MiB"));
}

#[test]
fn a_record_that_does_not_fit_is_refused() {
    assert!(refusal(r#""string""#, &[0x01]).contains("cut short"));
    assert!(refusal(r#""string""#, &[0x02, 0xff]).contains("not UTF-8"));
    assert!(refusal(r#"["null","int"]"#, &[0x04]).contains("branch"));
    assert!(refusal(r#""int""#, &[0x02, 0x02]).contains("left over"));
    assert!(refusal(r#""long""#, &[0xff; 11]).contains("too long"));
}

#[test]
fn decimals_keep_their_digits() {
    for (bytes, scale, text) in [(&[0xff, 0x85][..], 4, "-0.0123"), (&[0x00, 0xfa], 1, "25.0"), (&[], 0, "0")] {
        assert_eq!(values::decimal(bytes, scale).unwrap().scalar().unwrap(), text);
    }
}
