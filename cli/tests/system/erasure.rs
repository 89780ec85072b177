//! Erasure by time and condition.

use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;
use crate::sse::Sse;

/// Ann drives the car 1 and then the car 2, and Bob the other way round.
pub fn shifts() -> Vec<Value> {
    let at = |(id, second): (i64, i64)| {
        let driver = if (id == 1) == (second < 5) { "ann" } else { "bob" };
        json!({ "kind": "car", "id": id.to_string(), "lat": second, "lon": id, "ts": second, "driver": driver })
    };
    [1, 2].into_iter().flat_map(|id| (0..10).map(move |second| (id, second))).map(at).collect()
}

/// Each event's id and second, as in `2:7`.
pub fn left(api: &Api, route: &str) -> String {
    let events = api.get(&format!("/v1/{route}?kind=car&consistency=strong&timeout=1m")).events();
    let render = |event: &Value| format!("{}:{}", event["id"].as_str().unwrap(), event["lat"].as_f64().unwrap());
    Vec::from_iter(events.iter().map(render)).join(" ")
}

#[test]
fn chosen_events_go_and_stay_away_while_later_ones_are_kept() {
    let dev = Dev::start("");
    dev.api.write(&shifts());
    let mut stream = Sse::open(&dev.api, "/v1/stream?id=2");
    assert_eq!([stream.next().0, stream.next().0], ["position", "ready"]);
    let erase = |query: &str| dev.api.delete(&format!("/v1/events?{query}"));
    for query in ["", "dry_run=true"] {
        erase(query).problem(400, "at least one of");
    }
    erase("bbox=0,0,1,1").problem(400, "no parameter");
    for name in ["kind", "id", "id_prefix", "from", "to", "where", "timezone"] {
        erase(&format!("{name}=")).problem(400, &format!("{name} is empty"));
        for blank in [json!(null), json!(""), json!([]), json!([null]), json!([""])] {
            let mut filter = json!({ "kind": "car" });
            filter[name] = blank;
            let refused = dev.api.request(Method::DELETE, "/v1/events", |request| request.body(filter.to_string()));
            refused.problem(400, name);
            dev.api.put("/v1/fences/f", &filter).problem(400, name);
        }
    }
    let null_flag = json!({ "kind": "car", "dry_run": null }).to_string();
    dev.api.request(Method::DELETE, "/v1/events", |request| request.body(null_flag)).problem(400, "dry_run is null");
    assert_eq!(erase("where=driver='ann'&dry_run=true").json(), json!({ "erased": 10 }));
    assert_eq!(left(&dev.api, "latest"), "1:9 2:9");
    assert_eq!(
        ["where=driver='ann'", "where=driver='ann'", "id=1&from=6&to=9"]
            .map(|query| erase(query).json()["erased"].take()),
        [10, 0, 3]
    );
    assert_eq!((stream.next().0, stream.next().1["lat"].take()), ("leave".into(), json!(4.0)));
    dev.api.write(&shifts()[..1]);

    let mut dev = dev;
    for step in ["crash", "sweep", "reshard", "end"] {
        assert_eq!(
            [left(&dev.api, "events"), left(&dev.api, "latest")],
            ["1:0 2:0 2:1 2:2 2:3 2:4 1:5 1:9", "1:9 2:4"]
        );
        if step == "sweep" {
            assert_eq!(dev.api.post("/v1/sweep", "").json()["removed"], 13);
            assert_eq!(dev.api.counts()[0], 8);
        } else if step == "reshard" {
            dev.process.kill();
            run(&mut dev.command("reshard --from data --data new --shard-by group")).ok();
            std::fs::remove_dir_all(dev.dir.path().join("data")).unwrap();
            std::fs::rename(dev.dir.path().join("new"), dev.dir.path().join("data")).unwrap();
        }
        dev = dev.crash_and_restart("");
    }
    assert_eq!(dev.api.delete("/v1/events?to=5").json()["erased"], 6);
    dev.api.get("/v1/objects/car/2").problem(404, "no object");
}

#[test]
fn an_erased_event_is_in_no_later_alert() {
    let dev = Dev::start("");
    dev.api.fence("all", json!({ "confirm": "3s" }));
    let mut alerts = Sse::open(&dev.api, "/v1/alerts");
    alerts.first_id();
    dev.api.write(&shifts()[3..6]);
    dev.api.delete("/v1/events?where=driver='ann'").json();
    dev.api.write(&shifts()[6..10]);
    assert_eq!(alerts.next().1["attrs"]["driver"], "bob");
}

#[test]
fn a_stream_that_goes_back_gets_no_alert_of_an_erased_event_and_the_files_keep_none() {
    // Random letters, which no compression hides.
    const NAME: &str = "Xq7zKw2Jv9";
    let dev = Dev::start("");
    dev.api.fence("all", json!({}));
    dev.api.fence("slow", json!({ "confirm": "1h" }));
    let start = Sse::open(&dev.api, "/v1/alerts").first_id();
    let drive = |id: &str, driver: &str| {
        dev.api.write(&[json!({ "kind": "car", "id": id, "lat": 1, "lon": 1, "ts": 1, "driver": driver })])
    };
    for (id, driver) in [("1", NAME), ("2", "bob"), (NAME, "bob")] {
        drive(id, driver);
    }
    dev.api.delete(&format!("/v1/events?where=driver='{NAME}'")).json();
    dev.api.erase(&format!("car/{NAME}"));
    dev.api.post("/v1/sweep", "").json();
    assert_eq!(run(Command::new("grep").args(["-rlF", NAME]).arg(dev.dir.path().join("data"))).out, "");

    drive("3", NAME);
    drive(NAME, "cy");
    dev.api.post("/v1/sweep", "").json();
    let mut alerts = Sse::resume(&dev.api, "/v1/alerts", &start);
    let mut found = [(); 3].map(|()| alerts.next().1).map(|alert| json!([alert["id"], alert["attrs"]["driver"]]));
    found.sort_by_key(Value::to_string);
    assert_eq!(found, [json!(["2", "bob"]), json!(["3", NAME]), json!([NAME, "cy"])]);
    drive("4", "dee");
    assert_eq!(alerts.next().1["id"], "4");
}

#[test]
fn the_command_shows_the_count_asks_first_and_takes_no_filter_from_the_settings() {
    let dev = Dev::start("");
    dev.api.write(&shifts());
    std::fs::write(dev.dir.path().join("config"), "token = 'any'\n[import]\nkind = 'bus'\ndry_run = true").unwrap();
    let erase = |options: &str, answer: &str| {
        let mut command = dev.command(&format!("erase --config config {options}"));
        run_with_input(command.env("HEXWAKE_YES", "1").env("HEXWAKE_ID", "2"), answer.as_bytes())
    };
    erase("", "").fails_with("at least one of");
    erase("--kind car --id-prefix= --yes", "").fails_with("id_prefix is empty");
    assert!(erase("--from 8 --dry-run", "").ok().starts_with("4 events match"));
    erase("--from 8", "").fails_with("4 events match. Erase");
    erase("--from 8", "no\n").fails_with("nothing was erased");
    assert_eq!(
        [erase("--from 8", "y\n").ok(), erase("--id 1 --yes", "").ok()],
        ["Erased 4 events\n", "Erased 8 events\n"]
    );
    assert_eq!(left(&dev.api, "latest"), "2:7");
}

#[test]
fn a_stream_of_the_present_falls_back_behind_an_event_that_is_dated_ahead() {
    let (dev, now) = (Dev::start(""), now_ms());
    let at = |(lat, ts, driver): (i32, i64, &str)| json!({ "kind": "car", "id": "1", "lat": lat, "lon": 0, "ts": now + ts, "driver": driver });
    dev.api.write(&[(1, -2000, "bob"), (2, -1000, "ann"), (3, 1_800_000, "bob")].map(at));
    let mut stream = Sse::open(&dev.api, "/v1/stream?max_age=1h");
    assert_eq!((stream.next().1["lat"].take(), stream.next().0), (json!(2.0), "ready".into()));
    assert_eq!(dev.api.delete("/v1/events?where=driver='ann'").json()["erased"], 1);
    assert_eq!((stream.next().0, stream.next().1["lat"].take()), ("leave".into(), json!(1.0)));
    let log = dev.process.log();
    assert!(log.contains("where=driver") && !log.contains("ann%27") && !log.contains("'ann"), "{log}");
}
