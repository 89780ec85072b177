//! OGC API Features, as its standard has it. `clients` tries it with real programs.

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

fn link<'a>(document: &'a Value, rel: &str) -> Option<&'a str> {
    document["links"].as_array().unwrap().iter().find(|link| link["rel"] == rel)?["href"].as_str()
}

fn follow(api: &Api, url: &str) -> Value {
    api.get(url.strip_prefix(&api.url).unwrap()).json()
}

/// Each has two events at each of five seconds, which differ only in an attribute.
fn ships() -> Dev {
    let dev = Dev::start("");
    let at = |n: i64| {
        let attrs = json!({ "n": n, "id": "inner", "speed": if n == 19 { json!(0.5) } else { json!(1) } });
        let (id, place) = (["a/1@2.3", "é ?"][n as usize / 10], n / 2);
        json!({ "kind": "船", "id": id, "lat": place, "lon": 20, "ts": n % 10 / 2, "attrs": attrs })
    };
    dev.api.write(&Vec::from_iter((0..20).map(at)));
    dev.api.counts();
    dev
}

#[test]
fn links_lead_from_the_landing_page_to_every_feature() {
    let Dev { api, .. } = &ships();
    let landing = api.get("/ogc").json();
    assert_eq!(follow(api, link(&landing, "service-desc").unwrap())["openapi"], "3.0.3");
    assert!(follow(api, link(&landing, "conformance").unwrap()).to_string().contains("conf/geojson"));
    let collections = follow(api, link(&landing, "data").unwrap())["collections"].take();
    for (collection, id, count) in [(&collections[0], "latest.船", 2), (&collections[1], "events.船", 20)] {
        assert_eq!((&collection["id"], &follow(api, link(collection, "self").unwrap())), (&json!(id), collection));
        let extent: [f64; 4] = serde_json::from_value(collection["extent"]["spatial"]["bbox"][0].clone()).unwrap();
        assert!((19.9..20.0).contains(&extent[0]) && (9.0..9.3).contains(&extent[3]), "{extent:?}");

        let items = link(collection, "items").unwrap();
        let (mut next, mut ids) = (Some(format!("{items}?limit=1&f=json")), BTreeSet::new());
        assert_eq!(follow(api, next.as_ref().unwrap())["numberMatched"], count);
        while let Some(page) = next.map(|url| follow(api, &url)) {
            let (feature, id) = (&page["features"][0], page["features"][0]["id"].as_str().unwrap());
            assert!(ids.insert(id.to_owned()) && page["numberReturned"] == 1);
            let escaped = String::from_iter(id.bytes().map(|byte| format!("%{byte:02X}")));
            let alone = follow(api, &format!("{items}/{escaped}"));
            assert_eq!(
                (&alone["properties"], &alone),
                (&feature["properties"], &follow(api, link(&alone, "self").unwrap()))
            );
            next = link(&page, "next").map(String::from);
        }
        assert_eq!(ids.len(), count);
    }
    let queryables = api.get("/ogc/collections/events.船/queryables").json()["properties"].take();
    assert_eq!(queryables, json!({ "n": { "type": "integer", "format": "int64" }, "speed": { "type": "number" } }));
    for path in ["events.bus/items", "船", "events./items", "events.船/items/a@1.0", "latest.船/items/x"] {
        assert_eq!(api.get(&format!("/ogc/collections/{path}")).status, 404, "{path}");
    }
}

#[test]
fn features_are_chosen_by_box_time_and_filter() {
    let Dev { api, .. } = &ships();
    let items = |query: &str| api.get(&format!("/ogc/collections/events.船/items?{query}"));
    for (query, count) in [
        ("f=json", 20),
        ("bbox=19,1,21,2", 4),
        ("bbox=19,1,-5,21,2,5", 4),
        ("datetime=1970-01-01T00:00:01Z", 4),
        ("datetime=1970-01-01T01:00:01+01:00/1970-01-01T00:00:02Z", 8),
        ("datetime=../1970-01-01T00:00:00Z", 4),
        ("datetime=1970-01-01T00:00:04Z/", 4),
        ("filter=n BETWEEN 3 AND 5 OR speed < 1&filter-lang=cql2-text", 4),
        ("id=é%20%3F&filter=n < 12", 2),
        ("filter=n > 99", 0),
    ] {
        assert_eq!(items(query).json()["features"].as_array().unwrap().len(), count, "{query}");
        assert_eq!(items(&format!("{query}&limit=1")).json()["numberMatched"], count, "{query}");
    }
    assert_eq!(items("limit=1").json()["features"][0]["properties"]["attrs.id"], "inner");
    assert_eq!(items("limit=999999999999").json()["numberReturned"], 20);
    items("filter=id = 'a'").problem(400, "not a queryable");
    items("filter=n >").problem(400, "filter=");
    items("datetime=1970-01-02T00:00:00Z/1970-01-01T00:00:00Z").problem(400, "ends before");
    items("other=1").problem(400, "no parameter");
}

#[test]
fn links_are_right_behind_a_proxy() {
    let root = |api: &Api, headers: &[(&str, &str)]| {
        let add = |request| {
            headers
                .iter()
                .fold(request, |request: reqwest::RequestBuilder, (name, value)| request.header(*name, *value))
        };
        let tiles = api.request(Method::GET, "/v1/tiles.json?kind=bus", add).json()["tiles"][0].take();
        let root = link(&api.request(Method::GET, "/ogc", add).json(), "self")
            .unwrap()
            .strip_suffix("/ogc")
            .unwrap()
            .to_owned();
        assert_eq!(tiles, format!("{root}/v1/tiles/{{z}}/{{x}}/{{y}}.mvt?kind=bus"));
        root
    };
    let Dev { api, .. } = &Dev::start("");
    assert_eq!(root(api, &[("host", "localhost:81")]), "http://localhost:81");
    assert_eq!(
        root(api, &[("forwarded", "for=x;proto=https;Host=\"a.example:8\", host=inner")]),
        "https://a.example:8"
    );
    let older = [("proto", "https"), ("host", "a.example, inner"), ("port", "8443"), ("prefix", "/fleet/")];
    let older = older.map(|(name, value)| (format!("x-forwarded-{name}"), value));
    assert_eq!(root(api, &older.each_ref().map(|(name, value)| (&**name, *value))), "https://a.example:8443/fleet");
    assert_eq!(root(api, &[("x-forwarded-proto", "javascript"), ("x-forwarded-host", "a b")]), api.url);
    let Dev { api, .. } = &Dev::start("--public-url https://b.example/x/");
    assert_eq!(root(api, &[("x-forwarded-host", "a.example")]), "https://b.example/x");
}

#[test]
fn a_filter_has_the_times_and_the_escapes_of_cql2() {
    let dev = Dev::start("");
    let attrs = json!({ "note": "it's\n\t5%", "due": "2024-03-15T10:00:00Z" });
    dev.api.write(&[json!({ "kind": "car", "id": "1", "lat": 0, "lon": 0, "ts": 1, "attrs": attrs })]);
    for (filter, count) in [
        (r"note = 'it\'s\n\t5%' AND note LIKE 'it''s%\%'", 1),
        (r#""it's" IS NULL AND note = 'it\'s'"#, 0),
        ("due > DATE('2024-03-15') AND due = TIMESTAMP('2024-03-15T10:00:00.000Z')", 1),
        ("due < DATE('2024-03-15')", 0),
    ] {
        let with_filter = |request: reqwest::RequestBuilder| request.query(&[("filter", filter)]);
        let page = dev.api.request(Method::GET, "/ogc/collections/events.car/items", with_filter).json();
        assert_eq!(page["numberReturned"], count, "{filter}");
    }
    let queryables = dev.api.get("/ogc/collections/events.car/queryables").json();
    assert_eq!(queryables["propertyNames"]["not"]["enum"], json!(["kind", "id", "ts", "lat", "lon"]));
}
