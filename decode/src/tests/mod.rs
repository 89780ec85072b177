mod shapes;

use prost::Message;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use super::*;
use hexwake_model::Event;
use hexwake_model::time::TimeFormat;

const PLAIN: &str = r#"{"kind":"taxi","id":"7","lat":35.5,"lon":139.25,"ts":1585401812000}"#;

fn decode_with(mapping: Mapping, record: &[u8], context: RecordContext<'_>) -> Vec<Result<Event, Invalid>> {
    let mut events = Vec::new();
    Decoder::new(Format::Events(mapping)).record(record, context, |event| events.push(event.map(EventRef::to_event)));
    events
}

fn decode(record: impl AsRef<[u8]>) -> Vec<Result<Event, Invalid>> {
    decode_with(Mapping::default(), record.as_ref(), RecordContext::default())
}

fn taxi(attrs: &str) -> Result<Event, Invalid> {
    let (kind, id, attrs) = ("taxi".into(), "7".into(), attrs.into());
    Ok(Event { kind, id, ts_ms: 1_585_401_812_000, lat_e7: 355_000_000, lon_e7: 1_392_500_000, attrs })
}

fn with(extra: &str) -> String {
    format!("{},{extra}}}", PLAIN.trim_end_matches('}'))
}

fn refusal(record: impl AsRef<[u8]>) -> Invalid {
    let [Err(invalid)] = &decode(record)[..] else { panic!("expected one refusal") };
    invalid.clone()
}

#[test]
fn the_usual_forms_give_the_same_event() {
    for record in [
        PLAIN,
        "\u{feff}{\n \"kind\": \"t\\u0061xi\",\n \"id\": 7, \"lat\": 35.50000004, \"lon\": 139.25, \"ts\": \"2020-03-28T13:23:32Z\", \"attrs\": {}\n}\n",
        r#"{"Kind":"taxi","ID":"7","Latitude":"35.5","LNG":" 139.25","timestamp":"1585401812"}"#,
        r#"{"type":"Feature","id":7,"geometry":{"type":"Point","coordinates":[139.25,35.5]},"properties":{"kind":"taxi","time":1585401812}}"#,
    ] {
        assert_eq!(decode(record), [taxi("")], "{record}");
    }
}

#[test]
fn attributes_are_canonical_and_keep_their_digits() {
    let expected = [taxi(r#"{"a":{"x":[1.10,null],"y":"é\n"},"big":123456789012345678901234567890,"time":true}"#)];
    assert_eq!(
        decode(with(
            r#""time":true,"big":123456789012345678901234567890,"a":{ "y":"\u00e9\u000a", "x":[ 1.10, null ] }"#
        )),
        expected
    );
    assert_eq!(
        decode(with(r#""attrs":{"a":{"x":[1.10,null],"y":"é\n"},"time":true},"big":123456789012345678901234567890"#)),
        expected
    );
    assert_eq!(decode(with(r#""attrs":{"id":1,"attrs":2}"#)), [taxi(r#"{"attrs":2,"id":1}"#)]);
}

#[test]
fn one_bad_event_leaves_the_others() {
    let causes =
        |record: &[u8]| decode(record).into_iter().map(|event| event.err().map(|why| why.cause)).collect::<Vec<_>>();
    let one_broken = [None, Some(Cause::Syntax), None];
    assert_eq!(causes(format!("{PLAIN}\r\n{{\"kind\":\n\n{PLAIN}\n").as_bytes()), one_broken);
    assert_eq!(causes(format!("[{PLAIN}, 5, {PLAIN}]").as_bytes()), one_broken);
    assert_eq!(causes(&[PLAIN.as_bytes(), b"\n{\"id\":\"\xff\"}\n", PLAIN.as_bytes()].concat()), one_broken);
    assert_eq!(causes(b"{\n\"kind\": \"a\",\n\"id\": oops\n}"), [Some(Cause::Syntax)]);
}

#[test]
fn refusals_name_the_cause() {
    for (record, cause, words) in [
        (String::new(), Cause::Empty, "nothing"),
        ("null".into(), Cause::Syntax, "expected an object"),
        (PLAIN.replace("35.5", "130.9").replace("139.25", "-12.4"), Cause::Position, "swapped"),
        (PLAIN.replace("35.5", "\"NaN\""), Cause::Position, "outside"),
        (PLAIN.replace("139.25", "181"), Cause::Position, "lon 181"),
        (PLAIN.replace("\"7\"", "true"), Cause::Id, "string or a number"),
        (PLAIN.replace("\"7\"", &format!("\"{}\"", "é".repeat(129))), Cause::Id, "258 bytes"),
        (PLAIN.replace("\"ts\"", "\"when\""), Cause::Time, "missing"),
        (with(r#""time":1"#).replace("\"ts\"", "\"timestamp\""), Cause::Time, "both"),
        (with(r#""lat":1"#), Cause::Position, "twice"),
        (with(r#""a":1,"attrs":{"a":2}"#), Cause::Attributes, "twice"),
        (with(&format!("\"a\":{}{}", "[".repeat(50_000), "]".repeat(50_000))), Cause::TooLarge, "nested"),
        (with(&format!("\"a\":\"{}\"", "x".repeat(70_000))), Cause::TooLarge, "65536 bytes"),
    ] {
        let invalid = refusal(&record);
        assert!(invalid.cause == cause && invalid.detail.contains(words), "{invalid:?}");
    }
}

#[test]
fn a_mapping_reaches_into_nested_json_and_leaves_the_rest_as_attributes() {
    let mapping = Mapping {
        kind: KindSource::Fixed("taxi".into()),
        id: IdSource::Joined { paths: vec!["v.fleet".into(), "v.no".into()], separator: "/".into() },
        lat: Some("gps.at.1".into()),
        lon: Some("gps.at.0".into()),
        time: TimeSource::Path("sent.local".into()),
        time_format: TimeFormat::new(Some("%d.%m.%Y %H:%M:%S".into()), Some("Asia/Tokyo")).unwrap(),
        ..Mapping::default()
    };
    let record =
        br#"{"v":{"fleet":"a","no":7},"gps":{"at":[139.25,35.5],"hdop":2},"sent.local":"28.03.2020 22:23:32"}"#;
    let expected = taxi(r#"{"gps":{"hdop":2}}"#).map(|event| Event { id: "a/7".into(), ..event });
    assert_eq!(decode_with(mapping, record, RecordContext::default()), [expected]);

    let mapping = Mapping { id: IdSource::RecordKey, time: TimeSource::Record, ..Mapping::default() };
    let context = RecordContext { key: Some(b"7"), ts_ms: Some(1_585_401_812_000) };
    assert_eq!(decode_with(mapping, br#"{"kind":"taxi","lat":35.5,"lon":139.25}"#, context), [taxi("")]);
}

#[test]
fn the_horizon_refuses_only_what_is_beyond_it() {
    let event = taxi("").unwrap();
    let horizon = |ahead_ms| Horizon { now_ms: event.ts_ms - ahead_ms, max_future: Horizon::DEFAULT_MAX_FUTURE };
    assert!(horizon(3_600_000).admit(event.view()).is_ok());
    assert_eq!(horizon(3_600_001).admit(event.view()).unwrap_err().cause, Cause::Future);
}

mod published {
    include!(concat!(env!("OUT_DIR"), "/hexwake.v1.rs"));
}

fn published_taxi() -> published::Event {
    let (kind, id, attrs_json) = ("taxi".into(), "7".into(), r#"{ "b": 1, "attrs": {} }"#.into());
    published::Event {
        kind,
        id,
        lat: Some(35.5),
        lon: Some(139.25),
        ts_ms: Some(1_585_401_812_000),
        attrs_json,
        attrs: Vec::new(),
    }
}

#[test]
fn typed_attributes_follow_the_published_schema() {
    use published::attribute::Value::*;
    let one = |key: &str, value, decimals| published::Attribute { key: key.into(), value, decimals };
    let attrs_of = |attrs: &[published::Attribute], json: &str| {
        let event = published::Event { attrs: attrs.into(), attrs_json: json.into(), ..published_taxi() };
        let decoded = decode(published::Batch { events: vec![event] }.encode_to_vec()).remove(0);
        decoded.map(|event| event.attrs).map_err(|why| why.cause)
    };
    let all = [
        one("z", Some(Text("é\"\n".into())), 0),
        one("speed", Some(Integer(-1250)), 2),
        one("least", Some(Integer(i64::MIN)), 0),
        one("x", Some(Number(0.1)), 0),
        one("on", Some(Flag(false)), 0),
        one("", None, 0),
    ];
    let json = r#"{"":null,"least":-9223372036854775808,"on":false,"speed":-12.50,"x":0.1,"z":"é\"\n"}"#;
    assert_eq!(attrs_of(&all, "").unwrap(), json);
    assert_eq!(attrs_of(&all[1..2], r#"{"t": [1], "a": 2}"#).unwrap(), r#"{"a":2,"speed":-12.50,"t":[1]}"#);

    assert_eq!(attrs_of(&all, r#"{"on":1}"#), Err(Cause::Attributes));
    for wrong in [
        one("x", None, 0),
        one("a", Some(Number(f64::NAN)), 0),
        one("a", Some(Integer(1)), 16),
        one("a", Some(Number(1.0)), 1),
    ] {
        assert_eq!(attrs_of(&[&all[..], &[wrong]].concat(), ""), Err(Cause::Attributes));
    }
    assert_eq!(attrs_of(&[one("a", Some(Text("x".repeat(70_000))), 0)], ""), Err(Cause::TooLarge));

    let mut ours = Vec::new();
    protobuf::append(taxi(r#"{"on":false,"speed":-12.50}"#).unwrap().view(), &mut ours);
    assert_eq!(published::Batch::decode(&ours[..]).unwrap().events[0].attrs, [all[4].clone(), all[1].clone()]);
}

/// Each event differs a little from the one before, so the fast paths take many and must leave many.
#[test]
fn the_typed_form_is_what_splitting_the_json_gives() {
    use published::attribute::Value::*;
    let mut random = Pcg64::seed_from_u64(1);
    let (mut decoder, mut splitter) = (Decoder::default(), Splitter::default());
    let (mut attrs, mut packed) = (Vec::<published::Attribute>::new(), [0; 2]);
    for _ in 0..60_000 {
        let digits = (random.random::<i64>() >> random.random_range(0..64)) / [1, 10][random.random_range(0..2)];
        let text = ["", "a b", "é", "\"", "\\", "\n", "\x7f", "1"][random.random_range(0..8)];
        let (value, decimals) = match random.random_range(0..12) {
            0 => (None, 0),
            1 => (Some(Flag(digits < 0)), 0),
            2 => (Some(Number([digits as f64 / 8.0, f64::NAN, -0.0, 1e-9][random.random_range(0..4)])), 0),
            3..6 => (Some(Text(text.into())), 0),
            _ => (Some(Integer(digits)), [0, 0, 1, 8, 9, 10][random.random_range(0..6)]),
        };
        let key = ["a", "b", "b", "b", "c", "c\"", ""][random.random_range(0..7)];
        attrs.retain(|other| other.key != key && random.random_ratio(2, 3));
        attrs.insert(
            attrs.partition_point(|other| *other.key < *key),
            published::Attribute { key: key.into(), value, decimals },
        );
        let event = published::Event { attrs: attrs.clone(), attrs_json: String::new(), ..published_taxi() };
        let mut batch = published::Batch { events: vec![event] }.encode_to_vec();
        let mut line = Vec::new();
        decode(&batch)
            .into_iter()
            .flatten()
            .for_each(|event| hexwake_model::render::Style::default().write_json(event.view(), &mut line));
        if random.random_ratio(1, 10) {
            let at = random.random_range(1..batch.len());
            batch[at] = random.random();
        }
        let form = random.random_range(0..2);
        let (record, mut found) = ([&batch, &line][form], Vec::new());
        decoder.typed_record(record, RecordContext::default(), &mut splitter, |event| {
            found.push(event.map(|(event, typed)| {
                let (json, mut split) = (typed.to_json(), hexwake_batch::Attrs::default());
                let number = split.push_json(&json);
                assert!(split.get(number) == typed, "{json}");
                packed[form] += usize::from(event.attrs != json);
                EventRef { attrs: &json, ..event }.to_event()
            }));
        });
        assert_eq!(found, decode(record));
    }
    assert!(packed.iter().all(|count| *count > 300), "{packed:?}");
}

#[test]
fn batches_follow_the_published_schema_and_survive_a_bad_event() {
    let good = published_taxi;
    let events = vec![
        good(),
        published::Event { lat: None, ..good() },
        published::Event { attrs_json: "[]".into(), ..good() },
        good(),
    ];
    let batch = published::Batch { events }.encode_to_vec();
    let causes =
        |batch: &[u8]| decode(batch).into_iter().map(|event| event.map_err(|why| why.cause)).collect::<Vec<_>>();
    let event = taxi(r#"{"attrs":{},"b":1}"#).unwrap();
    assert_eq!(causes(&batch), [Ok(event.clone()), Err(Cause::Position), Err(Cause::Attributes), Ok(event.clone())]);
    assert_eq!(causes(&batch[..batch.len() - 1])[3], Err(Cause::Syntax));

    let mut ours = Vec::new();
    protobuf::append(event.view(), &mut ours);
    assert_eq!(
        published::Batch::decode(&ours[..]).unwrap().events,
        [published::Event { attrs_json: event.attrs, ..good() }]
    );
}

/// A feed of two entities, written field by field: a vehicle with a position, and one without.
fn feed() -> Vec<u8> {
    let nested = |tag: u8, parts: &[&[u8]]| [&[tag << 3 | 2, parts.concat().len() as u8], &parts.concat()[..]].concat();
    let position = nested(
        2,
        &[&[0x0d], &35.5_f32.to_le_bytes(), &[0x15], &139.25_f32.to_le_bytes(), &[0x2d], &8.1_f32.to_le_bytes()],
    );
    let vehicle = nested(4, &[&nested(1, &[&nested(5, &[b"14"])]), &position, &nested(8, &[&nested(1, &[b"7"])])]);
    let header = nested(1, &[&nested(1, &[b"2.0"]), &[0x18, 0xd4, 0x9f, 0xfd, 0xf3, 0x05]]);
    [header, nested(2, &[&nested(1, &[b"e1"]), &vehicle]), nested(2, &[&nested(1, &[b"e2"]), &nested(4, &[])])].concat()
}

fn decode_feed(record: &[u8]) -> Vec<Result<Event, Invalid>> {
    let mut events = Vec::new();
    let mut decoder = Decoder::new(Format::GtfsRealtime { kind: "taxi".into() });
    decoder.record(record, RecordContext::default(), |event| events.push(event.map(EventRef::to_event)));
    events
}

#[test]
fn a_gtfs_feed_gives_its_vehicles_and_other_formats_are_refused() {
    let events = decode_feed(&feed());
    assert_eq!(events, [taxi(r#"{"route_id":"14","speed":8.1}"#)]);
    assert_eq!(each_vehicle(&feed(), drop), 1);
    assert!(decode_feed(PLAIN.as_bytes())[0].as_ref().unwrap_err().detail.contains("GTFS-Realtime"));
    assert!(refusal(feed()).detail.contains("binary data"));
}

#[test]
fn a_record_over_the_limit_is_refused_unread() {
    assert_eq!(refusal(vec![b' '; MAX_RECORD_BYTES + 1]).cause, Cause::TooLarge);
}

/// Whatever a damaged record still yields must be an event that comes back the same from both plain forms.
#[test]
fn damaged_records_give_valid_events_or_refusals() {
    let mut random = Pcg64::seed_from_u64(6);
    let rich = with(r#""a":{"x":[1.10,"\u00e9\n",{}]},"attrs":{"é":null}"#);
    let batch = published::Batch { events: vec![published_taxi(); 3] }.encode_to_vec();
    let seeds = [format!("{rich}\n{PLAIN}").into_bytes(), format!("[{rich},{PLAIN}]").into_bytes(), batch, feed()];
    let mut survivors = 0;
    for round in 0..40_000 {
        let mut record = seeds[round % seeds.len()].clone();
        for _ in 0..random.random_range(1..4) {
            let (at, from) = (random.random_range(0..record.len()), random.random_range(0..record.len()));
            match random.random_range(0..3) {
                0 => record[at] = random.random(),
                1 => record.insert(at, record[from]),
                _ => drop(record.remove(at)),
            }
        }
        for event in decode(&record).into_iter().chain(decode_feed(&record)).flatten() {
            let (mut line, mut batch) = (Vec::new(), Vec::new());
            hexwake_model::render::Style::default().write_line(event.view(), &mut line);
            protobuf::append(event.view(), &mut batch);
            assert_eq!([decode(line), decode(batch)].concat(), [Ok(event.clone()), Ok(event)]);
            survivors += 1;
        }
    }
    assert!(survivors > 10_000, "{survivors}");
}

#[test]
fn what_the_fast_path_accepts_the_general_decoder_reads_alike() {
    let mut random = Pcg64::seed_from_u64(12);
    let spaced = r#"{"ts": "2020-03-28T13:23:32Z", "lon": -0.0000001, "lat": 90, "id": "é/1", "kind": "a"}"#;
    let rich =
        r#"{"time":-0.50,"kind":"a","id":"1","n":null,"lat":1,"attrs":{"n1":true,"id":"x"},"lon":2,"ts":3,"":10}"#;
    let mut accepted = 0;
    for round in 0..300_000 {
        let mut record = [PLAIN, spaced, rich][round % 3].as_bytes().to_vec();
        for _ in 0..random.random_range(0..4) {
            let (at, alphabet) = (random.random_range(0..record.len()), b"0000123456789-.e\"\\ \n\x0c,}");
            let byte = alphabet[random.random_range(0..alphabet.len())];
            match random.random_range(0..3) {
                0 => record[at] = byte,
                1 => record.insert(at + 1, byte),
                _ => drop(record.remove(at)),
            }
        }
        let (mut rest, mut attrs) = (str::from_utf8(&record).unwrap_or_default(), String::new());
        if let Some(event) = plain::decode(&mut rest, &mut attrs, &mut Splitter::default()).filter(|_| rest.is_empty())
        {
            // A mapping turns the fast path off.
            let general = Mapping { lat: Some("lat".into()), ..Mapping::default() };
            assert_eq!(decode_with(general, &record, RecordContext::default()), [Ok(event.to_event())]);
            accepted += 1;
        }
    }
    assert!(accepted > 85_000, "{accepted}");
}

#[test]
fn lines_are_read_alike_whatever_stands_between_the_plain_ones() {
    let (array, marked, spread) = (format!("[{PLAIN}]"), format!("\u{feff}{PLAIN}"), PLAIN.replace(',', ",\n"));
    let lines = [PLAIN, "[WARN] reconnecting", &array, &marked, &spread, "", " ", "{", "{\"a\":", "}", "null", "x"];
    let mut random = Pcg64::seed_from_u64(13);
    for _ in 0..20_000 {
        let mut line = || lines[random.random_range(0..2 * lines.len()).saturating_sub(lines.len())];
        let record = [line(), line(), line(), line()].join("\n");
        let general = Mapping { lat: Some("lat".into()), ..Mapping::default() };
        let events = |decoded: Vec<Result<Event, Invalid>>| {
            (decoded.iter().any(Result::is_err), decoded.into_iter().flatten().collect::<Vec<_>>())
        };
        assert_eq!(
            events(decode(&record)),
            events(decode_with(general, record.as_bytes(), RecordContext::default())),
            "{record}"
        );
    }
}

#[test]
fn past_a_thousand_invalid_elements_the_hopeless_are_only_counted_and_the_valid_still_come() {
    let valid = r#"{"kind":"k","id":"1","lat":1,"lon":2,"ts":3}"#;
    let mut batch = b"\x12\x00".repeat(5000);
    protobuf::append(
        EventRef { kind: "k", id: "1", ts_ms: 3, point: hexwake_model::Point::default(), attrs: "" },
        &mut batch,
    );
    let vehicle = b"\x12\x11\x0a\x01t\x22\x0c\x12\x0a\x0d\0\0\x80\x3f\x15\0\0\0\x40";
    let feed = [&b"\x0a\x02\x18\x07"[..], &b"\x12\x04\x22\x02\x12\x00".repeat(5000), vehicle].concat();
    let mut cases = vec![(Format::default(), batch), (Format::GtfsRealtime { kind: "bus".into() }, feed)];
    for element in ["1", "{}"] {
        cases.push((Format::default(), format!("[{}{valid}]", format!("{element},").repeat(5000)).into_bytes()));
        cases.push((Format::default(), format!("{}{valid}", format!("{element}\n").repeat(5000)).into_bytes()));
    }
    for (format, record) in cases {
        let mut explained = Vec::new();
        Decoder::new(format).record(&record, RecordContext::default(), |event| {
            explained.push(event.err().map(|invalid| !invalid.detail.is_empty()));
        });
        assert!(explained == [vec![Some(true); 1000], vec![Some(false); 4000], vec![None]].concat());
    }
}

#[test]
fn an_event_too_far_ahead_of_its_record_is_refused_whenever_it_is_read() {
    const HOUR_MS: i64 = 3_600_000;
    let is_admitted = |event_ms, record_ms, now_ms| {
        let event = EventRef { kind: "k", id: "1", ts_ms: event_ms, point: hexwake_model::Point::default(), attrs: "" };
        Horizon { now_ms, max_future: Horizon::DEFAULT_MAX_FUTURE }.of_record(record_ms).admit(event).is_ok()
    };
    let sent_ms = 100 * HOUR_MS;
    for now_ms in [sent_ms - 5000, sent_ms, sent_ms + 9 * HOUR_MS] {
        assert!(is_admitted(sent_ms + HOUR_MS, Some(sent_ms), now_ms));
        assert!(!is_admitted(sent_ms + HOUR_MS + 1, Some(sent_ms), now_ms));
    }
    // A producer that stamps its records with the events' own wrong time gets nothing past the limit.
    assert!(!is_admitted(900 * HOUR_MS, Some(900 * HOUR_MS), sent_ms));
    assert!(is_admitted(sent_ms, Some(0), sent_ms) && is_admitted(sent_ms, None, sent_ms));
}
