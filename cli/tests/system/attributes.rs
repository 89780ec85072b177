//! Filters on attributes, and fleets with wrong clocks.

use serde_json::{Value, json};

use crate::harness::*;

fn taxi(id: &str, place: (f64, f64), ts_ms: i64, attrs: Value) -> Value {
    let mut event = event("taxi", id, place, ts_ms);
    event["attrs"] = attrs;
    event
}

#[test]
fn every_read_takes_a_condition_in_memory_and_in_segments() {
    let dev = Dev::start("");
    let (api, start_ms) = (&dev.api, 1_700_000_000_000);
    api.write(&[
        taxi("near", (0.0, 0.001), start_ms, json!({ "status": "free", "seats": 4 })),
        taxi("near", (0.0, 0.001), start_ms + 1000, json!({ "status": "busy", "seats": 4 })),
        taxi(
            "far",
            (0.0, 0.5),
            start_ms,
            json!({ "status": "free", "seats": "7", "gps": { "accuracy": 5, "fix": true } }),
        ),
    ]);
    for _ in 0..2 {
        let free = "where=status%20%3D%20'free'";
        assert_eq!(api.get(&format!("/v1/events?{free}")).ids(), ["far", "near"]);
        assert_eq!(api.get(&format!("/v1/latest?lat=0&lon=0&nearest=1&{free}")).ids(), ["far"]);
        assert_eq!(
            api.get(&format!("/v1/latest?lat=0&lon=0&nearest=1&at={start_ms}&max_age=1m&{free}")).ids(),
            ["near"]
        );
        assert_eq!(api.get(&format!("/v1/objects/taxi/near/track?{free}")).ids().len(), 1);
        api.get(&format!("/v1/objects/taxi/near?{free}")).problem(404, "passes `where`");
        let counts = api.post("/v1/cells", json!({ "res": 0, "where": "seats > 4 or gps.accuracy is null" })).json();
        assert_eq!(counts["cells"][0]["count"], 3);

        let attrs = |names: &str| api.get(&format!("/v1/objects/taxi/far?attrs={names}")).json()["attrs"].clone();
        assert_eq!(
            [attrs("seats,gps.fix,none"), attrs("")],
            [json!({ "seats": "7", "gps": { "fix": true } }), Value::Null]
        );
        let found = run(dev.command("find events --attrs status --where").arg("seats >= 5")).ok();
        assert_eq!(serde_json::from_str::<Value>(&found).unwrap()["attrs"], json!({ "status": "free" }));
        run(dev.command("export -o busy.csv --attrs= --where").arg("status <> 'free'")).ok();
        let saved = std::fs::read_to_string(dev.dir.path().join("busy.csv")).unwrap();
        assert!(saved.lines().count() == 2 && saved.contains("near") && !saved.contains("seats"), "{saved}");
        api.post("/v1/sweep", "").json();
    }
    api.post("/v1/events", json!({ "where": "seats >> 4" })).problem(400, "at character 8");
    api.post("/v1/events", json!({ "where": "(".repeat(1 << 20) })).problem(400, "use at most 16384");
    let next = api.get("/v1/events?limit=1").json()["next"].clone();
    api.post("/v1/events", json!({ "cursor": next, "where": "true" })).problem(400, "belongs to another read");
}

#[test]
fn an_event_that_is_dated_ahead_is_not_the_present() {
    let (mut dev, now_ms) = (Dev::start("--shards 1"), now_ms());
    let status = |status| json!({ "status": status });
    dev.api.write(&[
        taxi("fast", (0.0, 0.0), now_ms + 50 * 60_000, status("free")),
        taxi("fast", (1.0, 1.0), now_ms, status("busy")),
        taxi("only ahead", (0.0, 0.0), now_ms + 50 * 60_000, status("free")),
        taxi("a little ahead", (0.0, 0.01), now_ms + 40_000, status("free")),
    ]);
    for _ in 0..2 {
        let ids = |rest: &str| dev.api.get(&format!("/v1/latest?max_age=10m&{rest}")).ids();
        assert_eq!(ids("lat=0&lon=0&nearest=1"), ["a little ahead"]);
        assert_eq!(ids("lat=1&lon=1&nearest=5"), ["fast", "a little ahead"]);
        assert_eq!([ids("lat=1&lon=1&radius=10"), ids("where=status='busy'"), ids("id=fast")], [["fast"]; 3]);
        assert_eq!(ids("lat=0&lon=0&radius=10"), [""; 0]);
        assert_eq!(dev.api.get("/v1/latest?lat=0&lon=0&radius=10").ids(), ["fast", "only ahead"]);
        dev.api.post("/v1/sweep", "").json();
        dev = dev.crash_and_restart("");
    }
}

#[test]
fn a_condition_that_cannot_match_says_why() {
    let dev = Dev::start("");
    let taxi = |ts: i32, attrs| json!({ "kind": "taxi", "id": "1", "lat": 0, "lon": 0, "ts": ts, "attrs": attrs });
    let bus = json!({ "kind": "bus", "id": "1", "lat": 0, "lon": 0, "ts": 1, "route": "7a" });
    dev.api.write(&[taxi(1, json!({ "occupied": 1, "once": { "é": true } })), taxi(2, json!({ "occupied": 1 })), bus]);
    let lacks = |what: &str| json!([format!("no event of the kinds asked for has {what}")]);
    for is_swept in [false, true] {
        for (condition, notes) in [
            ("ocupied = 0", lacks(r#"the attribute "ocupied""#)),
            ("occupied = 1 OR ocupied IS NULL", lacks(r#"the attribute "ocupied""#)),
            ("occupied = false", lacks(r#"true or false in the attribute "occupied""#)),
            ("occupied IN (1, 'yes')", lacks(r#"a text in the attribute "occupied""#)),
            ("once.é LIKE 't%'", lacks(r#"a text in the attribute "once"."é""#)),
            ("route = '7a'", lacks(r#"the attribute "route""#)),
            ("occupied = 0 OR occupied = '2' OR once.é = false OR once IS NULL", json!(null)),
        ] {
            for route in ["events", "latest", "trips"] {
                let answer =
                    dev.api.post(&format!("/v1/{route}"), json!({ "kind": "taxi", "where": condition })).json();
                assert_eq!(answer["meta"]["notes"], notes, "{route}: {condition}, swept: {is_swept}");
            }
        }
        dev.api.post("/v1/sweep", "").json();
    }
    for words in ["find latest --format csv", "export -o none.csv"] {
        let said = run(&mut dev.command(&format!("{words} --where öcupied=0")));
        assert!(said.code == 0 && said.err.contains(r#"has the attribute "öcupied""#), "{}", said.err);
    }
}
