//! Fences and their alerts, as a user of `dev` meets them.

use std::collections::BTreeSet;
use std::fs;

use hexwake_model::time::TimeFormat;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;
use crate::sse::Sse;

const START_S: i64 = 1_700_000_000;

/// This many metres north of 35° N, 139° E.
fn north(metres: f64) -> (f64, f64) {
    (35.0 + metres / 111_195.08, 139.0)
}

fn circle(radius: u32, settings: Value) -> Value {
    let mut fence = settings;
    fence
        .as_object_mut()
        .unwrap()
        .extend([("lat", 35), ("lon", 139), ("radius", radius)].map(|(k, v)| (k.into(), v.into())));
    fence
}

/// One fix every 10 s, each this far north.
fn drive(id: &str, metres: &[i32]) -> Vec<Value> {
    let fix = |(step, metres): (i64, &i32)| event("taxi", id, north(f64::from(*metres)), START_S + 10 * step);
    (0..).zip(metres).map(fix).collect()
}

struct Watched {
    dev: Dev,
    alerts: Sse,
}

impl Watched {
    /// One tablet, so that all alerts have one order until they reach Kafka.
    fn start() -> Self {
        let dev = Dev::start("--shards 1");
        Self { alerts: Sse::open(&dev.api, "/v1/alerts"), dev }
    }

    /// Those since the last call, with each object's in order.
    fn raised(&mut self) -> Vec<Value> {
        self.dev.api.counts();
        let published = || self.dev.api.get("/v1/status").json()["alerts"]["waiting"] == 0;
        eventually("an empty outbox", || published().then_some(()));
        // A record that follows them in each partition shows that none is still on its way.
        let producer = plain_producer(&self.dev.brokers(), &[]);
        let mark = json!({ "fence": "", "type": "exit", "kind": "mark", "id": "" });
        (0..8).for_each(|partition| produce(&producer, "positions.alerts", partition, &mark));
        let (mut alerts, mut marks) = (Vec::new(), 0);
        while marks < 8 {
            let (name, alert) = self.alerts.next();
            assert_eq!(name, "alert");
            if alert == mark { marks += 1 } else { alerts.push(alert) }
        }
        alerts.sort_by_key(|alert| alert["id"].to_string());
        alerts
    }

    /// Each as its object, type, fence and second.
    fn after(&mut self, events: &[Value]) -> Vec<String> {
        self.dev.api.write(events);
        let render = |alert: Value| {
            let [id, what, fence, ts] = ["id", "type", "fence", "ts"].map(|name| alert[name].as_str().unwrap());
            format!("{id} {what} {fence} {}", TimeFormat::default().parse(ts).unwrap() / 1000 - START_S)
        };
        self.raised().into_iter().map(render).collect()
    }

    fn restart(self) -> Self {
        let dev = self.dev.crash_and_restart("");
        Self { alerts: Sse::resume(&dev.api, "/v1/alerts", &self.alerts.last_id), dev }
    }
}

#[test]
fn the_cases_that_users_of_other_systems_reported() {
    let mut watched = Watched::start();
    let api = watched.dev.api.clone();
    api.fence("plain", circle(200, json!({ "id": ["near", "batch"] })));
    api.fence("margin", circle(200, json!({ "id": "jitter", "margin": 30 })));
    api.fence("confirm", circle(100, json!({ "id": "phone", "confirm": "15s" })));
    api.fence("gate", circle(10, json!({ "id": "fast", "detect": ["enter", "exit", "cross"] })));
    api.fence("yard", circle(200, json!({ "id": "parked", "dwell": "25s" })));

    assert_eq!(watched.after(&drive("near", &[125])), ["near enter plain 0"]);
    assert_eq!(watched.after(&drive("jitter", &[210, 195, 205, 190, 225, 199, 215])), ["jitter enter margin 10"]);
    assert_eq!(watched.after(&drive("phone", &[250, 250, 50, 250, 250])), [""; 0]);
    assert_eq!(watched.after(&drive("fast", &[-400, -150, 150, 400])), ["fast cross gate 20"]);
    let mut upload = drive("batch", &[900, 100, 50, 900]);
    upload.reverse();
    assert_eq!(watched.after(&upload), ["batch enter plain 10", "batch exit plain 30"]);
    let stay = ["parked enter yard 0", "parked dwell yard 30", "parked exit yard 60"];
    assert_eq!(watched.after(&drive("parked", &[0, 0, 0, 0, 0, 0, 900])), stay);
    // A late event, and a repeat.
    assert_eq!(watched.after(&[event("taxi", "batch", north(0.0), START_S + 25), upload[2].clone()]), [""; 0]);
}

#[test]
fn a_fix_from_a_fast_clock_does_not_silence_the_true_ones() {
    let mut watched = Watched::start();
    watched.dev.api.fence("rank", circle(200, json!({})));
    let now_s = now_ms() / 1000;
    let fix = |metres, seconds| [event("taxi", "1", north(metres), now_s + seconds)];
    let told = |what, seconds| [format!("1 {what} rank {}", now_s + seconds - START_S)];
    assert_eq!(watched.after(&fix(0.0, 3000)), [""; 0]);
    assert_eq!(watched.after(&fix(0.0, -20)), told("enter", -20));
    let mut watched = watched.restart();
    assert_eq!(watched.after(&fix(900.0, -30)), [""; 0]);
    assert_eq!(watched.after(&fix(900.0, -10)), told("exit", -10));
}

#[test]
fn fences_may_cross_the_antimeridian_hold_a_pole_have_holes_and_overlap() {
    let mut watched = Watched::start();
    let square = |low: i32, high: i32| json!([[low, low], [high, low], [high, high], [low, high], [low, low]]);
    let half = |west: i32, east: i32| json!([[[west, 50], [east, 50], [east, 52], [west, 52], [west, 50]]]);
    let polygon = |rings: Value| json!({ "polygon": { "type": "Polygon", "coordinates": rings } });
    for (name, fence) in [
        ("box", json!({ "bbox": [179, -1, -179, 1] })),
        ("circle", json!({ "lat": 0, "lon": 180, "radius": 60_000 })),
        ("strait", json!({ "polygon": { "type": "MultiPolygon", "coordinates": [half(179, 180), half(-180, -179)] } })),
        ("pole", json!({ "lat": 90, "lon": 0, "radius": 200_000 })),
        ("cap", polygon(json!([[[-180, -90], [0, -90], [180, -90], [180, -80], [0, -80], [-180, -80], [-180, -90]]]))),
        ("ring", polygon(json!([square(10, 20), square(14, 16)]))),
        ("cell", json!({ "cell": "882f5a32d9fffff" })),
    ] {
        watched.dev.api.fence(name, fence);
    }
    let places = [(0.0, 178.0), (0.0, 179.2), (0.0, -179.9), (51.0, -179.5), (51.0, 0.0), (89.0, 77.0), (89.0, -103.0)];
    let more = [(-85.0, 12.0), (12.0, 12.0), (15.0, 15.0), (35.6812, 139.7671)];
    let voyage =
        (0..).zip(places.into_iter().chain(more)).map(|(step, place)| event("ship", "1", place, START_S + step));
    let expected = "enter box 1, enter circle 2, exit box 3, exit circle 3, enter strait 3, exit strait 4, enter pole 5, \
                    exit pole 7, enter cap 7, exit cap 8, enter ring 8, exit ring 9, enter cell 10";
    assert_eq!(
        watched.after(&Vec::from_iter(voyage)),
        Vec::from_iter(expected.split(", ").map(|it| format!("1 {it}")))
    );
}

#[test]
fn an_alert_carries_its_event_and_a_fence_without_a_shape_watches_attributes() {
    let mut watched = Watched::start();
    watched.dev.api.fence("too%20fast%2F%22a%22", json!({ "kind": "van", "where": "speed > 66" }));
    let fix =
        |kind, second, speed| json!({ "kind": kind, "id": "a/7", "lat": 1.5, "lon": 2, "ts": second, "speed": speed });
    watched.dev.api.write(&[
        fix("van", 1, 50),
        fix("van", 2, 70),
        fix("van", 3, 80),
        fix("van", 4, 10),
        fix("bus", 1, 90),
    ]);
    let mut alerts = watched.raised();
    let ids = BTreeSet::from_iter(alerts.iter_mut().map(|alert| alert["alert_id"].take().to_string()));
    let expected = |what, second, speed| {
        json!({ "alert_id": null, "fence": "too fast/\"a\"", "type": what, "kind": "van", "id": "a/7", "lat": 1.5, "lon": 2.0,
                "ts": format!("1970-01-01T00:00:0{second}.000Z"), "attrs": { "speed": speed } })
    };
    assert_eq!(alerts, [expected("enter", 2, 70), expected("exit", 4, 10)]);
    assert_eq!(ids.len(), 2);
}

#[test]
fn a_visit_outlives_a_crash_and_a_replaced_fence_but_no_deletion_or_erasure() {
    let mut watched = Watched::start();
    let fix = |metres, second| [event("taxi", "1", north(metres), START_S + second)];
    assert_eq!(watched.after(&fix(0.0, 0)), [""; 0]);
    watched.dev.api.fence("a", circle(200, json!({})));
    assert_eq!(watched.after(&fix(0.0, 1)), ["1 enter a 1"]);
    let mut watched = watched.restart();
    let api = watched.dev.api.clone();
    assert_eq!(watched.after(&fix(150.0, 2)), [""; 0]);
    api.fence("a", circle(100, json!({})));
    assert_eq!(watched.after(&fix(150.0, 3)), ["1 exit a 3"]);
    assert_eq!(watched.after(&fix(0.0, 4)), ["1 enter a 4"]);
    assert_eq!(api.delete("/v1/fences/a").status, 204);
    api.fence("a", circle(100, json!({})));
    assert_eq!(watched.after(&fix(0.0, 5)), ["1 enter a 5"]);
    api.erase("taxi/1");
    let mut watched = watched.restart();
    assert_eq!(watched.after(&fix(900.0, 6)), [""; 0]);
    assert_eq!(watched.after(&fix(0.0, 7)), ["1 enter a 7"]);

    // A backup has the fence and the visit.
    run(&mut watched.dev.command("backup --to backup")).ok();
    watched.dev.process.kill();
    fs::remove_dir_all(watched.dev.dir.path().join("data")).unwrap();
    run(&mut watched.dev.command("restore --from backup --data data")).ok();
    assert_eq!(watched.restart().after(&fix(900.0, 8)), ["1 exit a 8"]);
}

fn collection(features: &[Value]) -> Value {
    json!({ "type": "FeatureCollection", "features": features })
}

fn point(properties: Value) -> Value {
    json!({ "type": "Feature", "properties": properties, "geometry": { "type": "Point", "coordinates": [139, 35] } })
}

#[test]
fn fences_come_back_as_they_were_given_and_in_pages() {
    let Dev { api, .. } = &Dev::start("");
    let ring = json!([[1.0, 1.0], [2.0, 1.0], [2.0, 2.5], [1.0, 1.0]]);
    for mut fence in [
        json!({ "lat": 35.5, "lon": 139.25, "radius": 200, "kind": "taxi", "id_prefix": "a/", "dwell": "10m" }),
        json!({ "bbox": [170.0, -1.5, -170.0, 2.0], "kind": ["bus", "taxi"], "id": ["1", "2"], "where": "a = 'b'" }),
        json!({ "polygon": { "type": "Polygon", "coordinates": [ring] } }),
        json!({ "polygon": { "type": "MultiPolygon", "coordinates": [[ring], [ring]] } }),
        json!({ "cell": "882f5a32d9fffff" }),
    ] {
        let answer = api.put("/v1/fences/one", &fence).json();
        let defaults = json!({ "name": "one", "margin": 0, "confirm": "0s", "detect": ["enter", "exit", "dwell"] });
        fence.as_object_mut().unwrap().extend(defaults.as_object().unwrap().clone());
        assert_eq!(
            [&answer, &api.get("/v1/fences/one").json(), &api.put("/v1/fences/one", &answer).json()],
            [&fence; 3]
        );
    }

    let features =
        Vec::from_iter((0..2500).map(|number| point(json!({ "name": format!("stop/{number:04}"), "radius": 9 }))));
    assert_eq!(api.post("/v1/fences", format!("\u{feff}{}", collection(&features))).json(), json!({ "stored": 2500 }));
    let (mut names, mut path) = (Vec::new(), "/v1/fences?prefix=stop/".to_owned());
    for size in [1000, 1000, 500] {
        let page = api.get(&path).json();
        assert_eq!((page["fences"].as_array().unwrap().len(), page["next"].is_null()), (size, size == 500));
        names.extend(page["fences"].as_array().unwrap().iter().map(|fence| fence["name"].clone()));
        path = format!("/v1/fences?prefix=stop/&cursor={}", page["next"].as_str().unwrap_or_default());
    }
    assert_eq!(names, Vec::from_iter(features.iter().map(|feature| feature["properties"]["name"].clone())));
    assert_eq!(api.get("/v1/status").json()["fences"], 2501);
    api.delete("/v1/fences").problem(400, "nothing was deleted");
    api.delete("/v1/fences?prefix=").problem(400, "nothing was deleted");
    assert_eq!(api.delete("/v1/fences?prefix=stop/").json(), json!({ "deleted": 2500 }));
    assert_eq!(api.delete("/v1/fences/one").status, 204);
    api.delete("/v1/fences/one").problem(404, "no fence named \"one\"");
    api.get("/v1/fences/one").problem(404, "no fence named");
    assert_eq!(api.get("/v1/fences").json(), json!({ "fences": [], "next": null }));
}

#[test]
fn an_upload_of_many_parts_reaches_every_tablet() {
    let dev = Dev::start("--shards 8");
    let fences =
        (0..30_000).map(|number| point(json!({ "name": format!("{number:0200}"), "radius": 1, "id": number })));
    assert_eq!(dev.api.post("/v1/fences", collection(&Vec::from_iter(fences))).status, 200);
    let mut alerts = Sse::open(&dev.api, "/v1/alerts");
    let place = dev.api.get("/v1/fences?limit=1").json()["fences"][0].take();
    let place = (place["lat"].as_f64().unwrap(), place["lon"].as_f64().unwrap());
    dev.api.write(&Vec::from_iter((29_950..30_000).map(|number| event("van", &number.to_string(), place, 1))));
    assert_eq!(BTreeSet::from_iter((0..50).map(|_| alerts.next().1["fence"].to_string())).len(), 50);
}

#[test]
fn an_invalid_fence_is_named_and_stops_its_whole_upload() {
    let Dev { api, .. } = &Dev::start("");
    let many_corners =
        Vec::from_iter((0..=50_000).map(|corner| [f64::from(corner % 50_000) / 1e3, f64::from(corner % 2)]));
    for (fence, words) in [
        (json!({ "radius": 5 }), "lat is missing"),
        (circle(5, json!({ "cell": "882f5a32d9fffff" })), "keep one"),
        (json!({ "dwel": "5m" }), "no parameter \"dwel\""),
        (json!({ "dwell": 5 }), "not a duration"),
        (json!({ "confirm": "-5s" }), "not a duration"),
        (json!({ "margin": -1 }), "0 or more"),
        (json!({ "detect": ["leave"] }), "use enter, exit"),
        (json!({ "where": "speed >" }), "where="),
        (json!({ "polygon": { "type": "Polygon", "coordinates": [many_corners] } }), "at most 50000"),
        (json!({ "id": Vec::from_iter((0..9000).map(|id| format!("{id:0200}"))) }), "over 800000 bytes"),
    ] {
        api.put("/v1/fences/bad", &fence).problem(400, words);
        let mut properties = fence;
        properties["name"] = "bad".into();
        let upload = collection(&[point(json!({ "name": "good", "radius": 1 })), json!({ "properties": properties })]);
        let reply = api.post("/v1/fences", upload);
        reply.problem(400, words);
        reply.problem(400, "no fence was stored, because the fence \"bad\" (features[1])");
    }
    let twice = [0, 1].map(|_| point(json!({ "name": "a", "radius": 1 })));
    api.post("/v1/fences", collection(&twice)).problem(400, "the same name");
    api.post("/v1/fences", collection(&[point(json!({ "radius": 1 }))])).problem(400, "features[0] has no `name`");
    api.post("/v1/fences", "[]").problem(400, "not a GeoJSON FeatureCollection");
    api.put("/v1/fences/a", "").problem(400, "the body is empty");
    api.put("/v1/fences/a", json!({ "name": "b" })).problem(400, "differs from the name in the path");
    api.put(&format!("/v1/fences/{}", "n".repeat(257)), "{}").problem(400, "1 to 256 bytes");
    api.put("/v1/fences/a%0Ab", "{}").problem(400, "control characters");
    assert_eq!(api.get("/v1/status").json()["fences"], 0);
}

#[test]
fn only_an_admin_changes_fences() {
    let tokens = ["read", "write", "admin"].map(|role| format!("--{role}-token {role}-0123456789abcdef"));
    let dev = Dev::start(&tokens.join(" "));
    let status = |role: &str, method: &Method, path, body: &str| {
        let token = format!("{role}-0123456789abcdef");
        dev.api.request(method.clone(), path, |request| request.bearer_auth(token).body(body.to_owned())).status
    };
    for (method, path, body, success) in [
        (Method::PUT, "/v1/fences/a", "{}", 200),
        (Method::POST, "/v1/fences", r#"{"features":[]}"#, 200),
        (Method::DELETE, "/v1/fences/a", "", 204),
        (Method::DELETE, "/v1/fences?prefix=a", "", 200),
    ] {
        assert_eq!(
            ["read", "write", "admin"].map(|role| status(role, &method, path, body)),
            [403, 403, success],
            "{path}"
        );
    }
    assert_eq!(status("read", &Method::GET, "/v1/fences", ""), 200);
    for path in ["/v1/fences", "/v1/alerts", "/v1/stream"] {
        dev.api.get(path).problem(401, "needs a token");
    }
}

#[test]
fn every_read_takes_a_fence_for_its_shape_and_filters() {
    let Dev { api, .. } = &Dev::start("");
    let fix = |kind, id, metres, seats| {
        let mut fix = event(kind, id, north(metres), START_S);
        fix["seats"] = json!(seats);
        fix
    };
    let taxis = [("a1", 0.0, 4), ("a2", 90.0, 6), ("a3", 900.0, 4), ("a4", 0.0, 2), ("b1", 0.0, 4)];
    api.write(&Vec::from_iter(taxis.map(|(id, metres, seats)| fix("taxi", id, metres, seats))));
    api.write(&[fix("bus", "a5", 0.0, 40)]);
    api.fence("rank", circle(200, json!({ "kind": "taxi", "id_prefix": "a", "where": "seats = 4 OR seats > 5" })));
    for (more, ids) in [
        ("", &["a1", "a2"][..]),
        ("&where=seats<5", &["a1"]),
        ("&kind=bus,taxi&id_prefix=a2", &["a2"]),
        ("&kind=bus", &[]),
        ("&id_prefix=b", &[]),
    ] {
        for route in ["events", "latest"] {
            assert_eq!(api.get(&format!("/v1/{route}?fence=rank{more}")).ids(), ids, "{route} {more}");
        }
        let cells = api.get(&format!("/v1/cells?res=0&fence=rank{more}")).json();
        assert_eq!(cells["cells"][0]["count"].as_u64().unwrap_or(0), ids.len() as u64);
    }
    assert_eq!(api.get("/v1/latest?fence=rank&lat=36&lon=139&nearest=5").ids(), ["a2", "a1"]);
    assert_eq!(api.get("/v1/objects/taxi/a1/track?fence=rank").ids(), ["a1"]);
    for object in ["taxi/a3", "taxi/b1", "bus/a5"] {
        assert_eq!(api.get(&format!("/v1/objects/{object}/track?fence=rank")).ids(), [""; 0]);
        api.get(&format!("/v1/objects/{object}?fence=rank")).problem(404, "passes the fence");
    }
    api.get("/v1/latest?fence=rank&bbox=1,2,3,4").problem(400, "keep one");
    api.get("/v1/latest?fence=none").problem(400, "no fence named \"none\"");
}

#[test]
fn a_terminal_can_add_list_watch_and_remove_fences() {
    let dev = Dev::start("");
    let stops = collection(&[point(json!({ "stop": "Café", "id": 17, "colour": "red" }))]).to_string();
    let utf_16 = format!("\u{feff}{stops}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    fs::write(dev.dir.path().join("stops.geojson"), utf_16).unwrap();
    run(&mut dev.command("fence add --file stops.geojson")).fails_with("use --name-from with one of");
    run(&mut dev.command("fence add --file stops.geojson --name-from stop --radius 50 --dwell 5m")).ok();
    // A variable that is meant for another command does not narrow it.
    run(dev.command("fence add west --bbox -10,-10,-5,10 --detect enter").env("HEXWAKE_KIND", "bus")).ok();
    run(&mut dev.command("fence add bad --radius 5")).fails_with("the fence \"bad\" is not valid");
    assert_eq!(
        run(&mut dev.command("fence list --format table")).ok(),
        "name  lat   lon    radius  bbox                   margin  confirm  dwell  detect\n\
         Café  35.0  139.0  50                             0       0s       5m     enter,exit,dwell\n\
         west                       -10.0,-10.0,-5.0,10.0  0       0s              enter\n"
    );

    let watchers = ["alerts --fence west --type enter", "positions --fence Café"]
        .map(|words| Process::start(&mut dev.command(&format!("watch {words}"))));
    let printed = |watcher: &Process, words| eventually(words, || watcher.log().contains(words).then_some(()));
    printed(&watchers[0], "Watching");
    printed(&watchers[1], r#"{"event":"ready"}"#);
    dev.api.write(&[event("taxi", "1", north(0.0), 1)]);
    printed(&watchers[1], r#"{"event":"position","kind":"taxi","id":"1","lat":35.0,"#);
    assert_eq!(run(&mut dev.command("find latest --fence Café")).ok().lines().count(), 1);
    dev.api.write(&[event("taxi", "1", (0.0, -7.0), 2)]);
    printed(&watchers[0], r#""fence":"west","type":"enter","kind":"taxi""#);
    printed(&watchers[1], r#"{"event":"leave","kind":"taxi","id":"1"}"#);
    assert!(!watchers[0].log().contains("Café"));

    run(&mut dev.command("fence remove west Café")).ok();
    run(&mut dev.command("fence remove west")).fails_with("no fence named");
    assert_eq!(run(&mut dev.command("fence list")).ok(), "");
}
