//! `/v1/export`, and its files read back.

use std::io::{Read, Write};
use std::net::TcpStream;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, TimestampMillisecondType};
use arrow_ipc::reader::StreamReader;
use serde_json::{Value, json};

use crate::harness::*;

fn with_attrs(id: &str, ts: i64, attrs: Value) -> Value {
    json!({ "kind": "car", "id": id, "lat": 1.5, "lon": -2, "ts": ts, "attrs": attrs })
}

/// Its attributes are so large that an export of it has several pages, and fills any socket's buffer.
pub fn write_bulky_fleet(api: &Api) -> usize {
    let filler = "x".repeat(50_000);
    for second in 0..12 {
        api.write(&Vec::from_iter(
            (0..120).map(|id| with_attrs("1", 1000 * second + id, json!({ "n": id, "t": filler }))),
        ));
    }
    api.counts()[0] as usize
}

/// A client that has asked, and has read only the start of the answer.
fn begin(api: &Api, request_line: &str) -> TcpStream {
    let mut socket = TcpStream::connect(api.url.trim_start_matches("http://")).unwrap();
    write!(socket, "{request_line}\r\nconnection: close\r\n\r\n").unwrap();
    socket.peek(&mut [0]).unwrap();
    socket
}

fn rest_of(mut socket: TcpStream) -> String {
    let mut bytes = Vec::new();
    let _ = socket.read_to_end(&mut bytes);
    String::from_utf8(bytes).unwrap()
}

#[test]
fn attributes_are_typed_columns_and_formulas_stay_text() {
    let dev = Dev::start("");
    dev.api.write(&[
        with_attrs("=1", 1, json!({ "=cmd": "@x", "id": 7, "mixed": 1, "n": -5, "gps": { "fix": true }, "nil": null })),
        with_attrs("b", 2, json!({ "LAT": "north", "mixed": "a,\"b\"", "n": 2.5, "ok": false })),
        with_attrs("b", 3, json!({})),
    ]);
    let export = |query: &str| dev.api.get(&format!("/v1/export?consistency=strong&{query}"));
    assert_eq!(
        Vec::from_iter(export("").text.lines()),
        [
            "kind,id,ts,lat,lon,'=cmd,attrs.LAT,gps,attrs.id,mixed,n,nil,ok",
            r#"car,'=1,1970-01-01T00:00:01.000Z,1.5,-2,'@x,,"{""fix"":true}",7,1,-5,,"#,
            r#"car,b,1970-01-01T00:00:02.000Z,1.5,-2,,north,,,"a,""b""",2.5,,false"#,
            "car,b,1970-01-01T00:00:03.000Z,1.5,-2,,,,,,,,",
        ]
    );
    assert_eq!(export("flatten=false").text, dev.api.get("/v1/events?format=csv").text);
    assert_eq!(export("where=n>0&attrs=n").text, "kind,id,ts,lat,lon,n\ncar,b,1970-01-01T00:00:02.000Z,1.5,-2,2.5\n");
    assert_eq!(export("kind=none").text, "kind,id,ts,lat,lon\n");
    assert_eq!(export("kind=none&format=geojson").json(), json!({ "type": "FeatureCollection", "features": [] }));
    assert_eq!(export("format=jsonl&latest=true&order=desc&limit=1").json()["ts"], "1970-01-01T00:00:03.000Z");
    assert_eq!(export("format=geojson&flatten=true").json()["features"][0]["properties"]["attrs.id"], 7);
    export("max_age=1m").problem(400, "latest=true");
    export("limit=0").problem(400, "from 1");
    assert!(rest_of(begin(&dev.api, "GET /v1/export HTTP/1.0")).contains("proxy_http_version"));

    dev.api.write(&Vec::from_iter((0..1025).map(|key| with_attrs("c", key, json!({ format!("k{key}"): 1 })))));
    export("").problem(400, "over 1024 attributes");
    assert_eq!(export("flatten=false").text.lines().count(), 1029);
}

#[test]
fn a_flat_export_imports_to_equal_values() {
    let source = Dev::start("");
    let attrs = [
        json!({ "id": 1, "lat": "x", "attrs": { "a": [1.5, null] }, "": "-", "attrs.ts": true, "geometry": "none" }),
        json!({ "=sum": "=1", "#n": " 007 ", "big": 9_007_199_254_740_993_i64, "f": -0.25, "list": [1, "a"] }),
        json!({ "time": 5, "latitude": 99, "timezone": "Asia/Tokyo", "date": "2001-01-01", "ns": "S", "f": 1e300 }),
        json!({ "text": "a,\"b\"\r\n,,,,,,,,,,,,,,,,,,,,,,", "type": "Feature" }),
        json!({}),
    ];
    let ids = [" padded ", "=1+1", "007", "'t Hart", "東京"];
    source.api.write(&Vec::from_iter((0..).zip(ids).zip(attrs).map(|((ts, id), attrs)| with_attrs(id, ts, attrs))));
    let expected = source.api.get("/v1/events?consistency=strong").events();
    for extension in ["csv", "jsonl", "geojson", "parquet"] {
        let (target, file) = (Dev::start(""), source.dir.path().join(format!("flat.{extension}")));
        let exported = run(source.command("export --flatten --output").arg(&file));
        assert!(exported.err.contains("Wrote 5 events"), "{}", exported.err);
        run(target.command("import").arg(&file)).ok();
        assert_eq!(target.api.get("/v1/events").events(), expected, "{extension}");
    }
}

#[test]
fn a_long_export_has_the_columns_of_its_last_page_and_every_event_from_before_it() {
    let dev = Dev::start("");
    let events = write_bulky_fleet(&dev.api) + 1;
    dev.api.write(&[with_attrs("2", 50_000, json!({ "n": 0.5, "rare": true }))]);
    let whole = dev.api.get("/v1/export?consistency=strong").text;
    assert_eq!((whole.lines().next(), whole.lines().count()), (Some("kind,id,ts,lat,lon,n,rare,t"), 1 + events));
    assert_eq!(dev.api.get("/v1/export?limit=700&format=jsonl").text.lines().count(), 700);

    let socket = begin(&dev.api, "GET /v1/export HTTP/1.1");
    dev.api.write(&[with_attrs("fits", 60_000, json!({ "n": 1 })), with_attrs("misfit", 60_000, json!({ "new": 1 }))]);
    dev.api.counts();
    let answer = rest_of(socket);
    assert!(answer.ends_with("\r\n0\r\n\r\n") && answer.contains("car,fits,") && !answer.contains("misfit"));
    assert_eq!(answer.matches("car,").count(), events + 1);

    let open = Vec::from_iter((0..8).map(|_| begin(&dev.api, "GET /v1/export?format=jsonl HTTP/1.1")));
    dev.api.get("/v1/export?limit=1").problem(503, "8 exports");
    drop(open);
    eventually("room for an export", || (dev.api.get("/v1/export?limit=1").status == 200).then_some(()));
}

#[test]
fn tokens_with_limits_leave_room_for_the_exports_of_others() {
    let keys = "--token-keys a-signing-key-of-32-bytes-or-more";
    let dev = Dev::start(&format!("--admin-token adm1n {keys}"));
    let admin = dev.api.with_token("adm1n");
    write_bulky_fleet(&admin);
    let url = |name: &str| {
        let token = run(&mut hexwake(&format!("token --name {name} --scope read --kind car --expires 1h {keys}"))).ok();
        format!("/v1/export?format=jsonl&access_token={}", token.trim())
    };
    let _open = ["a", "a", "b", "b", "c", "c"].map(|name| begin(&dev.api, &format!("GET {} HTTP/1.1", url(name))));
    dev.api.get(&url("a")).problem(503, "2 exports of this token");
    dev.api.get(&url("d")).problem(503, "6 exports of tokens with limits");
    assert_eq!(admin.get("/v1/export?limit=1").status, 200);
}

#[test]
fn pages_join_without_a_gap_however_the_pace_of_events_changes() {
    let dev = Dev::start("");
    // A burst at one instant, a dense stretch, a long silence, and a sparse stretch.
    let ts_ms = |n: i64| 1_600_000_000_000 + if n < 230_000 { (n - 110_000).max(0) } else { 1000 * n };
    for part in Vec::from_iter(0..260_000).chunks(100_000) {
        dev.api.write(&Vec::from_iter(part.iter().map(|n| with_attrs(&format!("{n:06}"), ts_ms(*n), json!({})))));
    }
    let ids = |order: &str| {
        let text = dev.api.get(&format!("/v1/export?consistency=strong&order={order}")).text;
        Vec::from_iter(text.lines().skip(1).map(|line| line[4..10].parse::<i64>().unwrap()))
    };
    assert!(ids("asc").into_iter().eq(0..260_000) && ids("desc").into_iter().eq((0..260_000).rev()));

    for route in ["events", "latest", "objects"] {
        let url = format!("/v1/{route}?timeout=1m&format=");
        let csv = dev.api.get(&format!("{url}csv"));
        assert!(csv.text.lines().skip(1).map(|line| line[4..10].parse::<i64>().unwrap()).eq(0..260_000), "{route}");
        assert_eq!([csv.header("hexwake-next"), csv.header("content-type")], ["", "text/csv; charset=utf-8"]);
        assert_eq!(dev.api.get(&format!("{url}csv&limit=1000")).text.lines().count(), 1001);
    }
    let collection = dev.api.get("/v1/events?format=geojson&timeout=1m&fields=keys").json();
    let ids = collection["features"].as_array().unwrap().iter().map(|feature| &feature["properties"]["id"]);
    assert!(ids.map(|id| id.as_str().unwrap().parse::<i64>().unwrap()).eq(0..260_000) && collection["next"].is_null());
}

#[test]
fn an_arrow_stream_by_object_has_each_track_whole_and_in_order() {
    let dev = Dev::start("");
    let event = |n: i64| with_attrs(&(n % 37).to_string(), n * 7919 % 150_000, json!({ "n": n as f64 / 2.0 }));
    for part in Vec::from_iter(0..150_000).chunks(50_000) {
        dev.api.write(&Vec::from_iter(part.iter().copied().map(event)));
    }
    let file = dev.dir.path().join("tracks.arrow");
    run(dev.command("export --order object --consistency strong --output").arg(&file)).ok();
    let mut rows = Vec::new();
    for batch in StreamReader::try_new(std::fs::File::open(file).unwrap(), None).unwrap().map(Result::unwrap) {
        let (ids, times) = (batch["id"].as_string::<i32>(), batch["ts"].as_primitive::<TimestampMillisecondType>());
        let (numbers, points) = (batch["n"].as_primitive::<Float64Type>(), batch["geometry"].as_binary::<i32>());
        assert_eq!(points.value(0), [&[1, 1, 0, 0, 0][..], &(-2_f64).to_le_bytes(), &1.5_f64.to_le_bytes()].concat());
        rows.extend((0..batch.num_rows()).map(|at| (ids.value(at).to_owned(), times.value(at), numbers.value(at))));
    }
    let tracks = Vec::from_iter(rows.chunk_by(|a, b| a.0 == b.0));
    assert!(tracks.len() == 37 && tracks.iter().all(|track| track.is_sorted_by_key(|row| row.1)));
    rows.sort_by(|a, b| a.2.total_cmp(&b.2));
    let expected = |n: i64| {
        let event = event(n);
        (event["id"].as_str().unwrap().to_owned(), n * 7919 % 150_000 * 1000, n as f64 / 2.0)
    };
    assert!(rows.into_iter().eq((0..150_000).map(expected)));
    dev.api.get("/v1/export?order=object&allow_partial=true").problem(400, "allow_partial");
}

#[test]
fn an_export_that_is_stopped_never_ends_cleanly() {
    let mut dev = Dev::start("");
    write_bulky_fleet(&dev.api);
    let socket = begin(&dev.api, "GET /v1/export HTTP/1.1");
    assert!(dev.process.terminate().success());
    let answer = rest_of(socket);
    assert!(answer.starts_with("HTTP/1.1 200") && !answer.ends_with("\r\n0\r\n\r\n"));
}
