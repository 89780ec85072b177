//! The reports on movement, as a user of `dev` meets them.

use hexwake_model::time::{TimeFormat, rfc3339};
use serde_json::{Value, json};

use crate::harness::*;

/// Midnight in Berlin, at the start of a day of 23 hours.
const MIDNIGHT: &str = "2026-03-28T23:00:00Z";
const DEGREE_M: f64 = 111_195.08;

fn ts(minute: f64) -> String {
    rfc3339(TimeFormat::default().parse(MIDNIGHT).unwrap() + (minute * 60_000.0).round() as i64).to_string()
}

/// Metres north and east of where the equator meets the antimeridian.
fn place(north_m: f64, east_m: f64) -> (f64, f64) {
    (north_m / DEGREE_M, (east_m / DEGREE_M + 360.0) % 360.0 - 180.0)
}

/// The van stands for 10 minutes, drives 6 km east over midnight, and stands again. A bus crosses its way, between
/// two events of each.
fn fleet() -> Dev {
    let dev = Dev::start("");
    let at = |minute: i32| place(0.0, f64::from((minute + 2).clamp(0, 6)) * 1000.0 - 2500.0);
    let mut events = Vec::from_iter((-12..=14).rev().map(|minute| event("van", "=a/1", at(minute), ts(minute.into()))));
    events.push(event("bus", "9", place(-3000.0, 0.0), ts(-2.5)));
    events.push(event("bus", "9", place(3000.0, 0.0), ts(3.5)));
    dev.api.write(&events);
    dev.api.counts();
    dev
}

/// Some columns of each row, with numbers rounded.
#[track_caller]
fn rows(dev: &Dev, path: &str, columns: &str) -> Value {
    let name = path.split('?').next().unwrap().rsplit('/').next().unwrap();
    let page = dev.api.get(path).json();
    let cell = |value: &Value| value.as_f64().map_or(value.clone(), |number| json!(number.round() as i64));
    let row = |row: &Value| Value::from_iter(columns.split(' ').map(|column| cell(&row[column])));
    page[name].as_array().unwrap_or_else(|| panic!("{page}")).iter().map(row).collect()
}

#[test]
fn stops_trips_and_days_add_up_and_are_cut_at_from_and_to() {
    let dev = fleet();
    assert_eq!(
        rows(&dev, "/v1/stops", "id start end duration_s"),
        json!([["=a/1", ts(-12.0), ts(-2.0), 600], ["=a/1", ts(4.0), ts(14.0), 600]])
    );
    let trips = |query: &str| rows(&dev, &format!("/v1/trips?kind=van&{query}"), "start end distance_m duration_s");
    assert_eq!(trips(""), json!([[ts(-2.0), ts(4.0), 6000, 360]]));
    assert_eq!(trips("from=2026-03-29&timezone=Europe/Berlin"), json!([[ts(0.0), ts(4.0), 4000, 240]]));
    assert_eq!(trips("from=2026-03-29"), json!([]));
    assert_eq!(trips("max_gap=59s"), json!([]));

    let days =
        |query: &str| rows(&dev, &format!("/v1/activity?{query}"), "id ts distance_m moving_s stopped_s trips stops");
    assert_eq!(
        days("timezone=Europe/Berlin"),
        json!([
            ["9", "2026-03-27T23:00:00.000Z", 2500, 150, 0, 1, 0],
            ["9", ts(0.0), 3500, 210, 0, 0, 0],
            ["=a/1", "2026-03-27T23:00:00.000Z", 2000, 120, 600, 1, 1],
            ["=a/1", ts(0.0), 4000, 240, 600, 0, 1],
        ])
    );
    assert_eq!(days("kind=van"), json!([["=a/1", "2026-03-28T00:00:00.000Z", 6000, 360, 1200, 1, 2]]));

    // A device that sleeps through both changes of the clocks.
    dev.api.write(&["2026-03-01T00:00:00Z", "2026-11-01T00:00:00Z"].map(|ts| event("crane", "1", (52.5, 13.4), ts)));
    let hours = rows(&dev, "/v1/activity?kind=crane&timezone=Europe/Berlin&consistency=strong", "ts stopped_s");
    let mut unusual = hours.as_array().unwrap()[1..].to_vec();
    unusual.retain(|day| day[1] != 86_400);
    let expected = [(ts(0.0), 23), ("2026-10-24T22:00:00.000Z".into(), 25), ("2026-10-31T23:00:00.000Z".into(), 1)];
    assert_eq!(unusual, expected.map(|(ts, hours)| json!([ts, hours * 3600])));
    assert_eq!(
        rows(&dev, "/v1/cells?kind=bus&res=0&step=1d&timezone=Europe/Berlin", "ts count"),
        json!([["2026-03-27T23:00:00.000Z", 1], [ts(0.0), 1]])
    );
}

#[test]
fn paths_meet_shapes_and_each_other_between_events() {
    let dev = fleet();
    let circle = "lat=0&lon=180&radius=100";
    assert_eq!(rows(&dev, &format!("/v1/objects?{circle}"), "id"), json!([]));
    assert_eq!(
        rows(&dev, &format!("/v1/objects?{circle}&path=true"), "id count first last"),
        json!([["9", 0, ts(-2.5), ts(3.5)], ["=a/1", 0, ts(0.0), ts(1.0)]])
    );
    // Both drive 1 km a minute, at right angles.
    let half = 100.0 / 2_f64.sqrt() / 1000.0;
    let contacts =
        |query: &str| rows(&dev, &format!("/v1/objects/van/=a%2F1/contacts?{query}"), "id start end min_distance_m");
    assert_eq!(contacts("within=100"), json!([["9", ts(0.5 - half), ts(0.5 + half), 0]]));
    for none in ["kind=van", "max_gap=5m", "max_speed=10", "lat=1&lon=1&radius=9"] {
        assert_eq!(contacts(&format!("within=100&{none}")), json!([]), "{none}");
    }

    let ends = [place(40.0, -600.0), place(40.0, 1600.0)].map(|(lat, lon)| [lon, lat]);
    let street = |radius: u32| json!({ "line": { "type": "LineString", "coordinates": ends }, "radius": radius });
    assert_eq!([39, 41].map(|radius| dev.api.post("/v1/events", street(radius)).events().len()), [0, 3]);
    let nearest = dev.api.post("/v1/latest?nearest=2&lat=0&lon=180", street(2000));
    assert_eq!(nearest.ids(), ["=a/1"]);
    dev.api.fence("street", street(41));
    assert_eq!(dev.api.get("/v1/fences/street").json()["line"]["type"], "LineString");
    assert_eq!(rows(&dev, "/v1/objects?fence=street", "id count"), json!([["=a/1", 3]]));
}

#[test]
fn visits_follow_the_settings_of_their_fence() {
    let dev = fleet();
    let visits = |query: &str| rows(&dev, &format!("/v1/visits?kind=van&{query}"), "enter exit duration_s");
    assert_eq!(visits("lat=0&lon=180&radius=600"), json!([[ts(0.0), ts(2.0), 120]]));
    assert_eq!(visits("lat=0&lon=180&radius=600&confirm=2m"), json!([]));
    dev.api.fence("gate", json!({ "lat": 0, "lon": 180, "radius": 600, "margin": 1000 }));
    assert_eq!(visits("fence=gate"), json!([[ts(0.0), ts(3.0), 180]]));
    let as_stored = dev.api.post("/v1/visits?to=9999-12-31", dev.api.get("/v1/fences/gate").text).json();
    assert_eq!(as_stored["visits"], dev.api.get("/v1/visits?fence=gate").json()["visits"]);
    assert_eq!(visits("fence=gate&margin=9000"), json!([[ts(0.0), null, 840]]));
    assert_eq!(visits(&format!("fence=gate&from={}&to={}", ts(0.5), ts(2.5))), json!([[ts(1.0), null, 60]]));
}

#[test]
fn reports_page_and_come_in_every_format() {
    let dev = fleet();
    let first = dev.api.get("/v1/objects?limit=1").json();
    let second = dev.api.get(&format!("/v1/objects?limit=1&cursor={}", first["next"].as_str().unwrap())).json();
    assert_eq!([&first["total"], &second["total"], &second["next"]], [&json!(2), &json!(2), &Value::Null]);
    assert_eq!([&first["objects"][0]["count"], &second["objects"][0]["count"]], [2, 27]);
    dev.api.get(&format!("/v1/stops?cursor={}", first["next"].as_str().unwrap())).problem(400, "another read");

    let (mut paged, mut cursor) = (Vec::new(), Value::Null);
    while paged.is_empty() || !cursor.is_null() {
        let page = dev.api.post("/v1/activity?step=1m&limit=5", json!({ "cursor": cursor })).json();
        paged.extend(page["activity"].as_array().unwrap().clone());
        cursor = page["next"].clone();
    }
    assert_eq!((paged.len(), json!(paged)), (33, dev.api.get("/v1/activity?step=1m").json()["activity"].take()));

    let find = |words: &str| run(&mut dev.command(&format!("find {words}"))).ok();
    let csv = find("stops --format csv");
    assert!(csv.starts_with(&format!("kind,id,start,end,lat,lon,duration_s\nvan,'=a/1,{},", ts(-12.0))), "{csv}");
    let trips: Value = serde_json::from_str(&find("trips --kind van --format geojson")).unwrap();
    let geometry = &trips["features"][0]["geometry"];
    assert_eq!(geometry["type"], "MultiLineString");
    assert_eq!([0, 1].map(|half| geometry["coordinates"][half].as_array().unwrap().len()), [4, 5]);
    for (words, header, count) in [
        ("objects --path", "kind id count first last", 2),
        ("visits --lat 0 --lon 180 --radius 600", "kind id enter exit duration_s", 1),
        ("stops --stop-after 11m --stop-radius 1500", "kind id start end lat lon duration_s", 2),
        ("activity --timezone Europe/Berlin", "kind id ts distance_m moving_s stopped_s trips stops", 4),
        ("contacts --kind bus --id 9 --within 50 --other-kind van", "kind id start end min_distance_m lat lon", 1),
    ] {
        let table = find(&format!("{words} --format table"));
        assert_eq!(Vec::from_iter(table.lines().next().unwrap().split_whitespace()).join(" "), header);
        assert_eq!(table.lines().count(), 1 + count, "{table}");
    }
    std::fs::write(dev.dir.path().join("config"), "[import]\ntimezone = 'Europe/Berlin'\n[find.cells]\nstep = '1m'")
        .unwrap();
    assert_eq!(find("activity --kind van --config config").lines().count(), 1);
}

#[test]
fn a_bad_parameter_of_a_report_is_named() {
    let dev = Dev::start("");
    let line = |coordinates: &str| format!(r#"line={{"type":"LineString","coordinates":{coordinates}}}"#);
    for (path, words) in [
        ("visits", "visits need a place"),
        ("objects/van/1/contacts", "within is missing"),
        ("objects/van/1/contacts?within=-1", "within=\"-1\" is not valid"),
        ("stops?stop_after=0s", "stop_after is zero"),
        ("stops?stop_radius=1e9", "from 0 to 100000"),
        ("trips?max_speed=0", "metres a second"),
        ("trips?max_gap=10", "not a duration"),
        ("activity?step=0s", "step is zero"),
        ("activity?timezone=Europe/Atlantis", "time zone \"Europe/Atlantis\" is unknown"),
        ("events?from=2026-03-29T10:00:00", "names no zone"),
        ("events?from=2026-02-30", "is not a time"),
        (&format!("events?{}", line("[[0,0],[1,1]]")), "line needs a radius"),
        (&format!("events?radius=5&{}", line("[[0,0]]")), "two positions or more"),
        (&format!("events?radius=5&{}", line("[[0,0],[180,0]]")), "opposite sides"),
        (&format!("events?radius=5&bbox=0,0,1,1&{}", line("[[0,0],[1,1]]")), "line and bbox are each a shape"),
    ] {
        dev.api.get(&format!("/v1/{path}")).problem(400, words);
    }
}

#[test]
fn the_limit_on_events_at_one_instant_is_the_stated_one() {
    let dev = Dev::start("");
    let at = |n: i32| event("car", "1", (f64::from(n) / 1e5, 0.0), 1);
    dev.api.write(&Vec::from_iter((0..65_536).map(at)));
    dev.api.get("/v1/trips?timeout=1m").json();
    dev.api.write(&[at(-1)]);
    dev.api.get("/v1/trips?timeout=1m").problem(400, "over 65536 events at one instant");
}
