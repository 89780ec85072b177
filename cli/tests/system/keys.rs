//! The load on the row keys, under the fleets that are meant to skew it.

use serde_json::{Value, json};

use crate::harness::*;

fn total(range: &Value, load: &str) -> f64 {
    range[load].as_array().unwrap().iter().map(|events| events.as_f64().unwrap()).sum()
}

/// The busiest range of a key space, and its share of the load.
fn busiest(keys: &Value, space: &str, load: &str) -> (Value, f64) {
    let ranges = keys[space].as_array().unwrap();
    let busiest = ranges.iter().max_by(|a, b| total(a, load).total_cmp(&total(b, load))).unwrap();
    (
        busiest["hottest"][load].clone(),
        total(busiest, load) / ranges.iter().map(|range| total(range, load)).sum::<f64>(),
    )
}

fn after(scenario: &str) -> (Dev, Value) {
    let dev = Dev::start("");
    let options = "--rate 10000 --duration 2s --objects 10000 --queries 0 --slo 1m --format protobuf";
    let said =
        run(&mut dev.command(&format!("loadgen --brokers {} --scenario {scenario} {options}", dev.brokers()))).out;
    assert!(said.contains("20000: 0 lost, 0 duplicated, 0 unexpected"), "{said}");
    let keys = dev.api.get("/v1/keys").json();
    (dev, keys)
}

#[test]
fn a_stadium_is_a_hot_area_and_leaves_the_tablets_even() {
    let (dev, keys) = after("stadium");
    assert!(dev.api.get("/v1/latest?lat=35.6812&lon=139.7671&radius=1000&limit=9999").ids().len() >= 5000);
    let status = dev.api.get("/v1/status").json();
    let events: Vec<_> =
        status["tablets"].as_array().unwrap().iter().map(|tablet| tablet["events"].as_f64().unwrap()).collect();
    assert!(events.iter().all(|one| events.iter().all(|other| *one < 1.1 * other)), "{events:?}");
    let (place, share) = busiest(&keys, "areas", "writes");
    let off = (place["lat"].as_f64().unwrap() - 35.6812).hypot(place["lon"].as_f64().unwrap() - 139.7671);
    assert!(share > 0.2 && off < 0.1, "{share} at {place}");
    assert!(busiest(&keys, "objects", "writes").1 < 0.02);
}

#[test]
fn a_chatty_object_and_a_much_read_one_are_named() {
    let (dev, keys) = after("chatty");
    let (object, share) = busiest(&keys, "objects", "writes");
    assert_eq!(object, json!({ "kind": "truck", "id": "sim/00000001" }));
    assert!((0.1..0.12).contains(&share), "{share}");

    let other = Dev::start("");
    other.api.write(&["1", "2"].map(|id| event("car", id, (1.0, 1.0), 1)));
    (0..20).for_each(|_| drop(other.api.get("/v1/objects/car/2")));
    assert_eq!(
        busiest(&other.api.get("/v1/keys").json(), "objects", "reads"),
        (json!({ "kind": "car", "id": "2" }), 1.0)
    );

    dev.api.erase("truck/sim%2F00000001");
    assert!(!dev.api.get("/v1/keys").text.contains("sim/00000001"));
}
