//! Public files with known answers. `HEXWAKE_SAMPLES` names their directory.

use std::path::PathBuf;

use rdkafka::producer::FutureRecord;
use serde_json::{Value, json};

use crate::harness::*;
use crate::kafka::{Broker, Pipeline};

pub fn sample(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("HEXWAKE_SAMPLES").expect("HEXWAKE_SAMPLES is set")).join(name)
}

#[test]
#[ignore = "needs the sample files"]
fn each_file_imports_to_its_known_count() {
    let dev = Dev::start("");
    for (kind, file, options, events, objects) in [
        ("bus", "bus-liverpool-2026.csv", "--id vehicle_id", 1533, 8),
        ("ship", "ais-noaa-2023.csv", "", 1000, 1000),
        ("bird", "movebank-o-assen-2019.csv.gz", "", 5263, 2),
        ("plane", "adsb-noisy-time-issue.json.gz", "", 8294, 1),
        ("car", "car-visnjan.gpx", "--id-value visnjan", 104, 1),
        ("transit", "gtfsrt-raba-vehicle-positions.pb", "", 22, 22),
    ] {
        let import = |options: &str| dev.command(&format!("import --kind {kind} {options}"));
        if let Some((option, _)) = options.split_once(' ') {
            run(import("").arg(sample(file))).fails_with(option);
        }
        // The second time, from standard input and so without a name to go by.
        run(import(options).arg(sample(file))).ok();
        run_with_input(import(options).arg("-"), &std::fs::read(sample(file)).unwrap()).ok();
        let count = |route: &str| dev.api.get(&format!("/v1/{route}?kind={kind}&limit=100000")).events().len();
        assert_eq!((count("events"), count("latest")), (events, objects), "{file}");
    }
    assert_eq!(dev.api.get("/v1/events?kind=ship&limit=1").events()[0]["ts"], "2023-01-11T00:00:00.000Z");
}

#[test]
#[ignore = "needs the sample files"]
fn the_h3_vectors_agree() {
    let (dev, mut lines) = (Dev::start(""), 0);
    for (file, resolution) in [("rand05centers", 5), ("rand09centers", 9), ("bc14r12centers", 12)] {
        let text = std::fs::read_to_string(sample(&format!("h3/{file}.txt"))).unwrap();
        let vectors: Vec<_> = text
            .lines()
            .map(|line| {
                let [cell, lat, lon] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
                (cell, lat.parse::<f64>().unwrap(), (lon.parse::<f64>().unwrap() + 180.0) % 360.0 - 180.0)
            })
            .collect();
        dev.api.write(
            &vectors
                .iter()
                .zip(0..)
                .map(|((cell, lat, lon), ts)| event(file, cell, (*lat, *lon), ts))
                .collect::<Vec<_>>(),
        );
        lines += vectors.len();

        // Each vector has a second of its own, so each count names one point's cell.
        let cells = dev.api.get(&format!("/v1/cells?kind={file}&res={resolution}&step=1s&limit=100000")).json();
        assert_eq!(
            cells["cells"].as_array().unwrap().iter().map(|cell| &cell["cell"]).collect::<Vec<_>>(),
            vectors.iter().map(|vector| vector.0).collect::<Vec<_>>()
        );
        for (cell, lat, lon) in vectors.iter().step_by(10) {
            for shape in [json!({ "cell": cell }), json!({ "lat": lat, "lon": lon, "radius": 1 })] {
                let ids = dev.api.post(&format!("/v1/events?kind={file}"), shape).ids();
                assert!(!ids.is_empty() && ids.iter().all(|id| id == cell), "{cell}: {ids:?}");
            }
        }
    }
    assert_eq!(lines, 10_286);
}

#[test]
#[ignore = "needs the sample files, and starts Apache Kafka"]
fn the_liverpool_buses_give_the_known_answers_before_and_after_a_kill() {
    let broker = Broker::start(&[]);
    let mut pipeline = Pipeline::start(&broker, "--topic buses", "");
    let options = "--kind bus --id vehicle_id --time timestamp --lat latitude --lon longitude";
    run(hexwake(&format!("import --url {} {options}", pipeline.api.url)).arg(sample("bus-liverpool-2026.csv"))).ok();
    for stop in ["kill", "terminate", "none"] {
        let near = "/v1/events?kind=bus&lat=53.4076&lon=-2.9779&radius=1000";
        let ids = pipeline.api.get(near).ids();
        assert_eq!((ids.len(), std::collections::BTreeSet::from_iter(ids).len()), (513, 8));
        assert_eq!(
            pipeline.api.get(&format!("{near}&from=2026-01-26T17:00:00Z&to=2026-01-26T18:00:00Z")).ids().len(),
            210
        );
        assert_eq!(pipeline.api.counts(), [1533, 0, 0]);
        assert!(stop != "terminate" || pipeline.ingest.terminate().success());
        pipeline.restart_ingest("");
        pipeline.api.wait_until_ready();
    }
}

#[test]
#[ignore = "needs the sample files"]
fn each_small_case_gives_its_right_result() {
    let cases: Vec<Value> = serde_json::from_slice(&std::fs::read(sample("cases/expected.json")).unwrap()).unwrap();
    let config = tempfile::NamedTempFile::new().unwrap();
    let table = |(number, case): (usize, &Value)| {
        Some(format!("[[topics]]\nname = \"k{number}\"\nkind = \"k{number}\"\n{}\n", case["mapping"].as_str()?))
    };
    std::fs::write(&config, String::from_iter(cases.iter().enumerate().filter_map(table))).unwrap();
    let dev = Dev::start(&format!("--topic positions --config {}", config.path().display()));
    let producer = plain_producer(&dev.brokers(), &[]);
    for (number, case) in cases.iter().enumerate() {
        let (file, kind) = (sample(&format!("cases/{}", case["file"].as_str().unwrap())), format!("k{number}"));
        if let Some(options) = case["options"].as_array() {
            let options = options.iter().map(|option| option.as_str().unwrap());
            let finished = run(dev.command(&format!("import --kind {kind}")).arg(&file).args(options));
            if let Some(words) = case["or_refused_naming"].as_str().filter(|_| finished.code != 0) {
                finished.fails_with(words);
                continue;
            }
            finished.ok();
        } else {
            for line in std::fs::read_to_string(&file).unwrap().lines() {
                let (key, value) = line.split_once('|').unwrap_or(("", line));
                send(&producer, FutureRecord::to(&kind).key(key).payload(value.as_bytes()));
            }
        }
        let events = dev.api.get(&format!("/v1/events?kind={kind}&consistency=strong")).events();
        assert_eq!(events.len(), case["count"], "{case}");
        assert!(
            case["first"].as_object().unwrap().iter().all(|(key, value)| events[0][key] == *value),
            "{}: {case}",
            events[0]
        );
    }
    assert_eq!((cases.len(), dev.api.get("/v1/status").json()["rejected"].take()), (30, json!(0)));
}
