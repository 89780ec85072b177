use std::sync::Arc;

use hexwake_decode::{Format, RecordContext};

use super::built_in::BUILT_IN;
use super::*;
use crate::{Prepared, Registry, Schema, Schemas, TopicReader};

fn parse(text: &str, imported: &str) -> File {
    let [text, imported] = [text, imported].map(|text| format!("syntax = \"proto3\"; {text}"));
    File::parse(text, vec![("other.proto".into(), imported)]).unwrap()
}

fn field(file: &File, record: &[u8], name: &str) -> String {
    let Value::Object(fields) = file.decode(record).unwrap() else { panic!("it is no object") };
    fields.get(name).unwrap().scalar().unwrap().into()
}

#[test]
fn a_schema_from_kafka_connect_is_read_without_the_import_of_its_options() {
    let imports: String =
        BUILT_IN.iter().filter(|it| !it.0.contains("meta")).map(|it| format!("import {:?};", it.0)).collect();
    let file = parse(
        &format!(
            r#"package io.confluent.x; {imports} option (confluent.file_meta).doc = "f";
            message Value {{
                option (confluent.message_meta) = {{ doc: "m" }};
                int32 seats = 1 [deprecated = true, (confluent.field_meta) = {{ params: [{{ key: "connect.type", value: "int16" }}] }}];
                google.type.Date day = 2; google.type.TimeOfDay at = 3;
                enum State {{ option (confluent.enum_meta).doc = "e"; FREE = 0 [(confluent.enum_value_meta).doc = "v"]; }}
            }}"#
        ),
        "",
    );
    let record = [0, 0x08, 4, 0x12, 7, 0x08, 0xe8, 0x0f, 0x10, 3, 0x18, 5, 0x1a, 4, 0x08, 9, 0x18, 30];
    assert_eq!(["seats", "day", "at"].map(|name| field(&file, &record, name)), ["4", "2024-03-05", "09:00:30"]);
}

#[test]
fn a_record_names_its_message_among_those_that_the_schema_declares() {
    let after_a_map = "message Outer { map<string, int32> tags = 1; message Inner { int32 n = 1; } }";
    assert_eq!(field(&parse(after_a_map, ""), &[4, 0, 0, 0x08, 7], "n"), "7");
    let passed_on = parse(r#"import public "other.proto";"#, "message Other { int32 n = 1; }");
    assert_eq!(field(&passed_on, &[0, 0x08, 7], "n"), "7");
}

#[test]
fn a_position_or_a_time_that_is_not_set_is_rejected() {
    let file = parse("message Row { string kind = 1; string id = 2; int32 lat = 3; int32 lon = 4; int64 ts = 5; }", "");
    let prepared = Prepared { key: None, value: Some(Arc::new(Ok(Schema::Protobuf(file)))) };
    let registry = Registry::new("http://127.0.0.1", "rows", Default::default()).unwrap();
    let mut reader = TopicReader::new(&Format::Events(Default::default()), &Schemas::Registry(registry.into()));
    let mut cause = |rest: &[u8]| {
        let (record, mut causes) = ([b"\0\0\0\0\x01\0\x0a\x01k\x12\x01i", rest].concat(), Vec::new());
        reader
            .record(&record, &prepared, RecordContext::default(), |event| causes.push(event.err().map(|it| it.cause)));
        causes
    };
    assert_eq!(cause(&[0x20, 1, 0x28, 1]), [None]);
    assert_eq!(cause(&[0x28, 1]), [Some(Cause::Position)]);
    assert_eq!(cause(&[0x20, 1]), [Some(Cause::Time)]);
}
