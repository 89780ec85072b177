//! Vector tiles, decoded here by the specification's schema. `clients` has GDAL decode one.

use prost::Message;
use serde_json::json;

use crate::harness::*;

#[derive(Message)]
struct Tile {
    #[prost(message, optional, tag = 3)]
    layer: Option<Layer>,
}

#[derive(Message)]
struct Layer {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, repeated, tag = 2)]
    features: Vec<Feature>,
    #[prost(message, repeated, tag = 4)]
    values: Vec<Value>,
}

#[derive(Message)]
struct Feature {
    #[prost(uint32, repeated, tag = 2)]
    tags: Vec<u32>,
}

#[derive(Message)]
struct Value {
    #[prost(sint64, tag = 6)]
    integer: i64,
}

/// Its layer's name, and how many objects it stands for.
fn tile(api: &Api, place: &str, query: &str) -> (String, i64) {
    let bytes = block_on(async {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let reply = client.get(format!("{}/v1/tiles/{place}.mvt?{query}", api.url)).send().await.unwrap();
        reply.error_for_status().unwrap().bytes().await.unwrap()
    });
    assert!(bytes.len() <= 500_000);
    let layer = Tile::decode(bytes).unwrap().layer.unwrap_or_default();
    let count =
        |feature: &Feature| if layer.name == "cells" { layer.values[feature.tags[3] as usize].integer } else { 1 };
    (layer.name.clone(), layer.features.iter().map(count).sum())
}

#[test]
fn each_object_is_in_one_tile_of_a_zoom_and_no_tile_is_large() {
    let Dev { api, .. } = &Dev::start("");
    // The grid has objects on the poles, on the antimeridian and on the borders of tiles.
    let grid =
        (0..=180).flat_map(|row| (0..=180).map(move |column| (f64::from(row - 90), f64::from(2 * column - 180))));
    api.write(&Vec::from_iter(grid.zip(0..).map(|(place, id)| event("buoy", &id.to_string(), place, 1))));
    api.write(&Vec::from_iter((0..6000).map(|id| event("crowd", &id.to_string(), (0.000_001, 0.000_001), 1))));
    let bulky = |id: u32| json!({ "kind": "bulky", "id": id, "lat": 5, "lon": 5, "ts": 1, "text": id.to_string().repeat(20_000) });
    api.write(&Vec::from_iter((10..40).map(bulky)));
    api.counts();

    for zoom in 0..3 {
        let places = (0..1 << zoom).flat_map(|x| (0..1 << zoom).map(move |y| format!("{zoom}/{x}/{y}")));
        let total = |query| places.clone().map(|place| tile(api, &place, query).1).sum::<i64>();
        assert_eq!(
            [total("kind=buoy"), total("kind=buoy&bbox=-11,-4,11,4"), total("kind=none")],
            [181 * 181, 11 * 9, 0]
        );
    }
    assert_eq!(tile(api, "0/0/0", "kind=buoy").0, "cells");
    assert_eq!(tile(api, "0/0/0", "kind=buoy&id_prefix=1234"), ("objects".into(), 11));
    for zoom in [1, 12, 24] {
        assert_eq!(
            tile(api, &format!("{zoom}/{}/{}", 1 << (zoom - 1), (1 << (zoom - 1)) - 1), "kind=crowd"),
            ("cells".into(), 6000)
        );
    }
    assert_eq!(tile(api, "0/0/0", "kind=bulky"), ("cells".into(), 30));
    assert_eq!(tile(api, "0/0/0", "kind=bulky&attrs="), ("objects".into(), 30));
    for place in ["0/1/0.mvt", "25/0/0.mvt", "0/0/0", "0/0/-1.mvt"] {
        api.get(&format!("/v1/tiles/{place}")).problem(404, "no such tile");
    }
    api.get("/v1/tiles.json?where=(").problem(400, "where=");
}
