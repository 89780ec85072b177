//! The read routes: merging across tablets, paging, formats and refusals.

use std::collections::{BTreeMap, BTreeSet};

use hexwake_geo::Origin;
use hexwake_model::Point;
use hexwake_model::time::{now_ms, rfc3339};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;
use crate::sse::Sse;

/// Sorts as `/v1/events` does.
type Plain = (i64, String, String, Point);

fn as_json((ts_ms, kind, id, point): &Plain) -> Value {
    event(kind, id, (point.lat(), point.lon()), rfc3339(*ts_ms).to_string())
}

fn random_event(random: &mut Pcg64) -> Plain {
    let point = Point::new(random.random_range(35.6..35.7), random.random_range(139.7..139.8)).unwrap();
    let id = format!("{}/{}", ["a", "b"][random.random_range(0..2)], random.random_range(0..20));
    (
        1_700_000_000_000 + random.random_range(0..300) * 1000,
        ["bus", "taxi"][random.random_range(0..2)].into(),
        id,
        point,
    )
}

/// `between` runs after each page.
fn all_pages(api: &Api, route: &str, mut query: Value, mut between: impl FnMut()) -> Vec<Value> {
    let mut rows = Vec::new();
    loop {
        let page = api.post(&format!("/v1/{route}"), &query).json();
        rows.extend(page[if route == "cells" { "cells" } else { "events" }].as_array().unwrap().clone());
        if page["next"].is_null() {
            return rows;
        }
        query["cursor"] = page["next"].clone();
        between();
    }
}

#[test]
fn merged_pages_agree_with_brute_force_while_the_store_seals_and_restarts() {
    let (mut random, mut stored) = (Pcg64::seed_from_u64(7), BTreeSet::<Plain>::new());
    let mut dev = Dev::start("--shards 3 --seal-every 150ms");
    for round in 0..24 {
        let fresh: Vec<_> =
            (0..60).map(|_| random_event(&mut random)).chain(stored.iter().step_by(40).cloned()).collect();
        dev.api.write(&fresh.iter().map(as_json).collect::<Vec<_>>());
        stored.extend(fresh);
        if round % 8 == 7 {
            dev = dev.crash_and_restart("--seal-every 150ms");
        }

        let (prefix, south, descending) = (["", "a/"][round % 2], random.random_range(35.6..35.68), round % 3 == 0);
        let at_ms = random_event(&mut random).0;
        let passes = |event: &&Plain| event.2.starts_with(prefix) && event.3.lat() >= south;
        let last_until = |at_ms: i64| -> Vec<&Plain> {
            let mut last = BTreeMap::new();
            last.extend(stored.iter().filter(|event| event.0 <= at_ms).map(|event| ((&event.1, &event.2), event)));
            last.into_values().filter(passes).collect()
        };
        let check = |route: &str, mut query: Value, mut expected: Vec<Value>| {
            (query["id_prefix"], query["bbox"], query["limit"]) =
                (json!(prefix), json!([139, south, 140, 36]), json!(7 + 5 * round));
            if descending {
                query["order"] = "desc".into();
                expected.reverse();
            }
            assert_eq!(all_pages(&dev.api, route, query.clone(), || {}), expected, "{route} {query}");
        };
        check("events", json!({}), stored.iter().filter(passes).map(as_json).collect());
        check("latest", json!({}), last_until(i64::MAX).into_iter().map(as_json).collect());
        check("latest", json!({ "at": at_ms, "max_age": "1h" }), last_until(at_ms).into_iter().map(as_json).collect());
        for count in ["events", "objects", "latest"] {
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            for event in if count == "latest" { last_until(i64::MAX) } else { stored.iter().filter(passes).collect() } {
                let cell = event.3.cell(7.try_into().unwrap()).to_string();
                groups.entry((event.0 / 120_000 * 120_000, cell)).or_default().push((&event.1, &event.2));
            }
            let size = |names: Vec<_>| if count == "objects" { BTreeSet::from_iter(names).len() } else { names.len() };
            let cells = groups.into_iter().map(|((ts_ms, cell), names)| json!({ "cell": cell, "ts": rfc3339(ts_ms).to_string(), "count": size(names) }));
            check("cells", json!({ "res": 7, "step": "2m", "count": count }), cells.collect());
        }

        let (origin, mut nearest) = (Origin::new(35.65, 139.75), last_until(i64::MAX));
        nearest.sort_by(|a, b| origin.distance_m(a.3).total_cmp(&origin.distance_m(b.3)));
        let found = dev
            .api
            .get(&format!("/v1/latest?nearest=5&lat=35.65&lon=139.75&id_prefix={prefix}&bbox=139,{south},140,36"));
        assert_eq!(found.ids(), nearest.iter().take(5).map(|event| event.2.clone()).collect::<Vec<_>>());
    }
}

#[test]
fn a_cursor_neither_skips_nor_repeats_while_writes_go_on() {
    let (dev, mut random) = (Dev::start("--seal-every 50ms"), Pcg64::seed_from_u64(8));
    let before: BTreeSet<Plain> = (0..400).map(|_| random_event(&mut random)).collect();
    dev.api.write(&before.iter().map(as_json).collect::<Vec<_>>());
    let write_more = || drop(dev.api.write(&(0..5).map(|_| as_json(&random_event(&mut random))).collect::<Vec<_>>()));
    let seen = all_pages(&dev.api, "events", json!({ "limit": 20 }), write_more);
    assert_eq!(BTreeSet::from_iter(seen.iter().map(Value::to_string)).len(), seen.len());
    assert!(seen.len() > before.len() && before.iter().all(|event| seen.contains(&as_json(event))));

    // A relative `to` stays where the first page put it.
    dev.api.write(&[1, 2].map(|ago| event("live", "1", (0.0, 0.0), now_ms() - ago * 1000)));
    let write_now = || drop(dev.api.write(&[event("live", "1", (0.0, 0.0), now_ms())]));
    assert_eq!(
        all_pages(&dev.api, "events", json!({ "kind": "live", "limit": 1, "from": "-1h", "to": "-0s" }), write_now)
            .len(),
        2
    );

    let cursor = dev.api.get("/v1/events?limit=1").json()["next"].as_str().unwrap().to_owned();
    dev.api.get(&format!("/v1/events?kind=bus&cursor={cursor}")).problem(400, "another read");
    dev.api.get(&format!("/v1/events?cursor={}", &cursor[..cursor.len() - 4])).problem(400, "whole");
}

#[test]
fn answers_come_as_geojson_and_csv() {
    let dev = Dev::start("");
    let along = [(0.0, 179.0), (0.000_001, 179.5), (0.0, 179.9), (1.0, -179.9)];
    dev.api.write(&along.iter().zip(1..).map(|(point, ts)| event("ship", "=cmd()", *point, ts)).collect::<Vec<_>>());
    dev.api.write(&[json!({ "kind": "car", "id": "a,\"b\"", "lat": -1.5, "lon": 2, "ts": 0, "note": "=1" })]);

    let csv = dev.api.get("/v1/events?format=csv&limit=2");
    let rows = [
        "kind,id,ts,lat,lon,attrs",
        r#"car,"a,""b""",1970-01-01T00:00:00.000Z,-1.5,2,"{""note"":""=1""}""#,
        "ship,'=cmd(),1970-01-01T00:00:01.000Z,0,179,",
    ];
    assert_eq!(csv.text.lines().collect::<Vec<_>>(), rows);
    assert_eq!(dev.api.get(&format!("/v1/events?cursor={}", csv.header("hexwake-next"))).events().len(), 3);

    let properties =
        json!({ "kind": "car", "id": "a,\"b\"", "ts": "1970-01-01T00:00:00.000Z", "attrs": { "note": "=1" } });
    let feature = json!({ "type": "Feature", "geometry": { "type": "Point", "coordinates": [2.0, -1.5] }, "properties": properties });
    assert_eq!(dev.api.get("/v1/latest?kind=car&format=geojson").json()["features"], json!([feature]));

    let line = |options: &str| {
        dev.api.get(&format!("/v1/objects/ship/=cmd()/track?format=geojson&{options}")).json()["features"][0]["geometry"].clone()
    };
    assert_eq!(line("to=4&simplify=1"), json!({ "type": "LineString", "coordinates": [[179.0, 0.0], [179.9, 0.0]] }));
    assert_eq!(line("to=4&simplify=0.01")["coordinates"].as_array().unwrap().len(), 3);
    assert_eq!(
        line("from=3"),
        json!({ "type": "MultiLineString", "coordinates": [[[179.9, 0.0], [180.0, 0.5]], [[-180.0, 0.5], [-179.9, 1.0]]] })
    );

    let hexagon = dev.api.get("/v1/cells?res=3&kind=car&format=geojson").json()["features"][0].clone();
    assert_eq!(dev.api.post("/v1/events", json!({ "polygon": hexagon })).ids(), ["a,\"b\""]);
}

#[test]
fn an_etag_changes_when_the_object_does() {
    let dev = Dev::start("");
    dev.api.get("/v1/objects/car/1").problem(404, "no object");
    for (path, second) in [("/v1/objects/car/1", 10), ("/v1/latest?id_prefix=1", 20)] {
        dev.api.write(&[event("car", "1", (0.0, 0.0), second)]);
        let tag = dev.api.get(path).header("etag").to_owned();
        let again = || {
            dev.api
                .request(Method::GET, path, |request| request.header("if-none-match", format!("\"x\", {tag}")))
                .status
        };
        dev.api.write(&[event("car", "2", (0.0, 0.0), second + 1)]);
        assert_eq!(again(), 304);
        dev.api.write(&[event("car", "1", (0.0, 0.0), second + 1)]);
        assert_eq!(again(), 200);
    }
}

#[test]
fn refusals_name_the_field_the_value_and_the_mend() {
    let dev = Dev::start("");
    for (query, words) in [
        ("events?radius_m=5", "no parameter \"radius_m\""),
        ("events?nearest=5&lat=1&lon=1", "no parameter \"nearest\""),
        ("events?lat=1&lon=1", "need a radius"),
        ("events?lat=1&radius=1", "lon is missing"),
        ("events?lat=139.7&lon=35.6&radius=1", "swapped"),
        ("events?lat=NaN&lon=1&radius=1", "outside"),
        ("events?lat=1&lon=1&radius=5km", "radius=\"5km\" is not valid: use a number of metres"),
        ("events?lat=1&lon=1&radius=-1", "0 or more"),
        ("events?bbox=1,2,3", "four numbers"),
        ("events?bbox=0,2,1,1", "south is above north"),
        ("events?bbox=0,0,1,1&cell=851f0247fffffff", "keep one"),
        ("events?cell=zz", "H3 index"),
        (r#"events?polygon={"type":"Polygon","coordinates":[[[0,0],[1,0],[1,1],[0,1]]]}"#, "must end where it starts"),
        (r#"events?polygon={"type":"Point","coordinates":[0,0]}"#, "use a Polygon"),
        ("events?from=2020-01-01T00:00:00+09:00", "%2B"),
        ("events?from=yesterday", "-15m"),
        ("events?from=-1h&to=-2h", "swap them"),
        ("events?limit=100001", "1 to 100000"),
        ("events?limit=1&limit=2", "twice"),
        ("events?order=up", "asc or desc"),
        ("events?kind=a b", "letters"),
        ("events?after=nonsense", "token"),
        ("events?timeout=5", "a number and a unit"),
        ("latest?at=-1h", "needs max_age"),
        ("cells", "res is missing"),
        ("cells?res=16", "0 to 15"),
        ("objects/car/%FF", "path"),
    ] {
        dev.api.get(&format!("/v1/{query}")).problem(400, words);
    }
    dev.api.post("/v1/events", "[1]").problem(400, "JSON object");
    dev.api.post("/v1/events", json!({ "limit": {} })).problem(400, "limit has the wrong JSON type");
    dev.api.post("/v1/events", json!({ "id": [] })).problem(400, "id \"\"");
    dev.api.post("/v1/events", json!({ "id": vec!["a"; 20_000] })).problem(400, "at most 10,000");
    dev.api.get("/v1/objects/car/a/b").problem(404, "%2F");
}

#[test]
fn every_route_and_parameter_in_the_openapi_document_exists() {
    let dev = Dev::start("");
    dev.api.write(&[event("car", "1", (0.0, 0.0), 1)]);
    let reply = dev.api.get("/openapi.json");
    let document = reply.json();
    for reference in reply.text.split("\"$ref\":\"#").skip(1) {
        assert!(document.pointer(reference.split('"').next().unwrap()).is_some(), "{reference}");
    }
    let paths = document["paths"].as_object().unwrap();
    assert_eq!(paths.len(), 37);
    dev.api.fence("1", json!({}));
    for (path, item) in paths.iter().filter(|(_, item)| item["get"].is_object()) {
        let path = filled_in(path);
        if item["get"]["responses"]["200"]["content"]["text/event-stream"].is_object() {
            Sse::open(&dev.api, &path);
            // A stream has no end to wait for, but its refusal lists the parameters.
            let names = item["get"]["parameters"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
            dev.api.get(&format!("{path}?other=1")).problem(400, &Vec::from_iter(names).join(", "));
            continue;
        }
        let required = match path.rsplit('/').next() {
            Some("cells") => "?res=1",
            Some("visits") => "?fence=1",
            Some("contacts") => "?within=1",
            _ => "",
        };
        assert_eq!(dev.api.get(&format!("{path}{required}")).status, 200, "{path}");
        for parameter in item["get"]["parameters"].as_array().into_iter().flatten().filter(|it| it["in"] == "query") {
            let reply = dev.api.get(&format!("{path}?{}=1", parameter["name"].as_str().unwrap()));
            assert!(
                [200, 400, 404].contains(&reply.status) && !reply.text.contains("no parameter"),
                "{path}: {}",
                reply.text
            );
        }
    }
}

/// Counting at resolution 15 misses every shortcut, so this read takes long enough to be caught running.
#[test]
fn a_read_stops_in_the_tablets_at_its_deadline_or_when_its_client_leaves() {
    let (dev, mut random) = (Dev::start("--shards 1"), Pcg64::seed_from_u64(9));
    dev.api.write(&(0..150_000).map(|_| as_json(&random_event(&mut random))).collect::<Vec<_>>());
    let cancelled = || dev.api.metric("hexwake_tablet_reads_total", "cancelled");
    eventually("a read stopped by its deadline", || {
        let reply = dev.api.get("/v1/cells?res=15&timeout=10ms");
        (reply.status == 503 && reply.text.contains("in time") && cancelled() > 0.0).then_some(())
    });
    dev.api.get("/v1/cells?res=15&timeout=1m").json();
    let before = cancelled();
    eventually("a read stopped by its client", || {
        dev.api.request(Method::GET, "/v1/cells?res=15&timeout=1m", |request| {
            request.timeout(std::time::Duration::from_millis(15))
        });
        (cancelled() > before).then_some(())
    });
}

#[test]
fn a_page_is_full_whether_its_events_are_in_all_tablets_or_in_one() {
    let dev = Dev::start("--shards 8");
    let spread = (0..4000).map(|number| event("taxi", &number.to_string(), (0.0, 0.0), 1_700_000_000 + number));
    let chatty = (0..4000).map(|number| event("bus", "one", (0.0, 0.0), 1_700_000_000 + number));
    dev.api.write(&Vec::from_iter(spread.chain(chatty)));
    for kind in ["taxi", "bus"] {
        let page = dev.api.get(&format!("/v1/events?kind={kind}&limit=3000&consistency=strong"));
        assert_eq!(page.events().len(), 3000, "{kind}");
        assert_eq!(dev.api.all_events(json!({ "kind": kind, "limit": 700 })).len(), 4000, "{kind}");
    }
}
