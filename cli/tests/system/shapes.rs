//! Inputs that other systems got wrong, through the HTTP API. Points are (lat, lon).

use serde_json::{Value, json};

use crate::harness::*;

/// Each case has a kind of its own. It is asked of the head, and again of sealed rows after a restart.
#[test]
fn hard_places_give_the_right_answers() {
    let square = |low: i32, high: i32| json!([[low, low], [high, low], [high, high], [low, high], [low, low]]);
    let east_and_west = json!([
        [[[179, 0], [180, 0], [180, 2], [179, 2], [179, 0]]],
        [[[-180, 0, 5], [-180, 2, 5], [-179, 2, 5], [-179, 0, 5], [-180, 0, 5]]]
    ]);
    let star: Vec<_> = (0..=100_000)
        .map(|step| {
            let (radius, angle) =
                (if step % 2 == 0 { 1.0 } else { 2.0 }, f64::from(step % 100_000) * std::f64::consts::TAU / 1e5);
            [radius * angle.cos(), radius * angle.sin()]
        })
        .collect();
    type Case<'a> = (&'a [(f64, f64)], Value, &'a [&'a str]);
    let cases: [Case<'_>; 13] = [
        (&[(0.0, 178.0)], json!({ "lat": 0, "lon": -179, "radius": 2_500_000 }), &["0"]),
        (
            &[(89.9, 180.0), (89.5, 90.0), (89.4, 180.0)],
            json!({ "lat": 89.9, "lon": 0, "radius": 60_000 }),
            &["0", "1"],
        ),
        (&[(64.66902, 10.36363)], json!({ "lat": 64.700_000_1, "lon": 10.536_199_1, "radius": 10_000 }), &["0"]),
        (&[(-54.534_504, -47.271_614)], json!({ "lat": 0, "lon": 0, "radius": 50_000_000 }), &["0"]),
        (&[(48.85, 2.35), (35.68, 139.69)], json!({ "bbox": "-109.63,15.2,110.45,72.8" }), &["0"]),
        (&[(28.0, -83.106), (27.999_999_9, -83.106)], json!({ "bbox": [-83.106, 28, -82, 29] }), &["0"]),
        (
            &[(5.0, 5.0), (2.0, 2.0), (4.0, 5.0)],
            json!({ "polygon": { "type": "Polygon", "coordinates": [square(0, 10), square(4, 6)] } }),
            &["1", "2"],
        ),
        (&[(0.0, 179.5), (0.0, -179.5), (0.0, 0.0)], json!({ "bbox": "179,-1,-179,1" }), &["0", "1"]),
        (
            &[(1.0, 179.5), (1.0, -179.5), (1.0, 0.0)],
            json!({ "polygon": { "type": "Feature", "geometry": { "type": "MultiPolygon", "coordinates": east_and_west } } }),
            &["0", "1"],
        ),
        (
            &[(0.0, 0.0), (0.0, 0.999), (0.0, 2.001), (1.5, 1.5)],
            json!({ "polygon": { "type": "Polygon", "coordinates": [star] } }),
            &["0", "1"],
        ),
        (&[(53.397_968_5, 10.978_175_7)], json!({ "cell": "851f0247fffffff" }), &["0"]),
        (&[(1.234_567_8, 2.0), (1.234_567_9, 2.0)], json!({ "lat": 1.234_567_8, "lon": 2, "radius": 0 }), &["0"]),
        (&[(-90.0, 17.0), (-89.9, 17.0)], json!({ "lat": -90, "lon": -100, "radius": 1 }), &["0"]),
    ];
    let mut dev = Dev::start("");
    for (case, (points, ..)) in cases.iter().enumerate() {
        dev.api.write(
            &points
                .iter()
                .enumerate()
                .map(|(id, point)| event(&format!("k{case}"), &id.to_string(), *point, 1000))
                .collect::<Vec<_>>(),
        );
    }
    for _ in 0..2 {
        let ask = |case: usize, route: &str, extra: Value| {
            let mut query = cases[case].1.clone();
            query.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
            dev.api.post(&format!("/v1/{route}?kind=k{case}&timeout=1m"), query)
        };
        for (case, (.., expected)) in cases.iter().enumerate() {
            for (route, extra) in
                [("events", json!({})), ("latest", json!({})), ("latest", json!({ "at": 1000, "max_age": "0s" }))]
            {
                assert_eq!(ask(case, route, extra).ids(), *expected, "case {case} of {route}");
            }
        }
        let distance_m = |case| ask(case, "events", json!({})).events()[0]["distance_m"].as_f64().unwrap().round();
        assert_eq!((distance_m(0), distance_m(2)), (333_585.0, 8899.0));
        assert_eq!(
            dev.api.get("/v1/cells?res=5&kind=k10").json()["cells"],
            json!([{ "cell": "851f0247fffffff", "count": 1 }])
        );
        assert!(dev.process.terminate().success());
        dev = dev.crash_and_restart("");
    }
}

#[test]
fn hard_times_give_the_right_answers() {
    let dev = Dev::start("");
    let now_ms = hexwake_model::time::now_ms();
    dev.api.post("/v1/write", event("car", "1", (9.0, 9.0), now_ms + 100_000_000_000)).problem(400, "in the future");
    dev.api.write(&[event("car", "1", (1.0, 1.0), now_ms)]);
    assert_eq!(dev.api.get("/v1/objects/car/1").json()["lat"], 1.0);

    for second in [30, 20, 10] {
        dev.api.write(&[event("bus", "1", (f64::from(second), 0.0), second)]);
    }
    let latitudes =
        |path: &str| dev.api.get(path).events().iter().map(|event| event["lat"].as_f64().unwrap()).collect::<Vec<_>>();
    assert_eq!(latitudes("/v1/latest?kind=bus"), [30.0]);
    assert_eq!(latitudes("/v1/objects/bus/1/track"), [10.0, 20.0, 30.0]);
    assert_eq!(latitudes("/v1/objects/bus/1/track?from=10&to=30&order=desc"), [20.0, 10.0]);
    // It was in this box, and has left it.
    assert_eq!(latitudes("/v1/latest?kind=bus&bbox=-1,9,1,21"), [0.0; 0]);
    assert_eq!(latitudes("/v1/latest?kind=bus&bbox=-1,9,1,21&at=20&max_age=1m"), [20.0]);
    assert_eq!(latitudes("/v1/latest?max_age=1h"), [1.0]);

    dev.api.write(&[event("ship", "1", (2.0, 0.0), 5), event("ship", "1", (1.0, 0.0), 5)]);
    assert_eq!(latitudes("/v1/objects/ship/1/track"), [1.0, 2.0]);

    for zone in ["Asia/Tokyo", "America/New_York"] {
        run_with_input(
            dev.command("import - --kind tz").env("TZ", zone),
            b"id,time,lat,lon\n1,2016-01-14 12:00:00,0,0\n",
        )
        .ok();
    }
    assert_eq!(
        dev.api.get("/v1/events?kind=tz&fields=keys").events(),
        [json!({ "kind": "tz", "id": "1", "ts": "2016-01-14T12:00:00.000Z" })]
    );
}
