//! The client commands, and where options come from.

use std::fs;

use hexwake_model::time::{TimeFormat, now_ms};
use serde_json::{Value, json};

use crate::harness::*;

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn find_pages_through_every_format() {
    let dev = Dev::start("");
    dev.api.write(&(0..60_000).map(|ts| event("car", "a/1", (-1.0, -2.0), ts)).collect::<Vec<_>>());
    dev.api.write(&[event("船", "\u{1b}[2J", (-1.0, -2.001), 5)]);
    let find = |words: &str| run(&mut dev.command(&format!("find {words}")));

    assert_eq!(lines(&find("events --kind car --lat -1 --lon -2 --radius 5").ok()).len(), 60_000);
    assert_eq!(find("track --kind car --id a/1 --format csv").ok().lines().count(), 60_001);
    assert_eq!(
        serde_json::from_str::<Value>(&find("events --format geojson").ok()).unwrap()["features"]
            .as_array()
            .unwrap()
            .len(),
        60_001
    );
    assert_eq!(lines(&find("cells --res 0 --count objects --bbox -3,-3,0,0").ok())[0]["count"], 2);

    let cut = find("events --limit 2 --order desc --fields keys");
    assert!(
        cut.err.contains("more rows")
            && lines(&cut.out)[0] == json!({ "kind": "car", "id": "a/1", "ts": "1970-01-01T16:39:59.000Z" })
    );
    let table = [
        "kind  id         ts                        lat   lon     distance_m",
        "car   a/1        1970-01-01T16:39:59.000Z  -1.0  -2.0           0.0",
        "船    \\u{1b}[2J  1970-01-01T00:00:05.000Z  -1.0  -2.001     111.178",
    ];
    assert_eq!(find("latest --nearest 2 --lat -1 --lon -2 --format table").ok().lines().collect::<Vec<_>>(), table);
    let of_ids = |count: u32| dev.api.post("/v1/latest", json!({ "id": Vec::from_iter(0..count) }));
    assert_eq!(of_ids(10_000).status, 200);
    of_ids(10_001).problem(400, "at most 10,000");
    find("events --lat 1").fails_with("lon is missing");
    run(&mut hexwake(&format!("find events --url 127.0.0.1:{}", free_ports()))).fails_with("Is it running");
    assert!(run(&mut hexwake("completions bash")).ok().contains("--id-prefix"));
}

#[test]
fn the_limit_of_a_track_counts_its_events_however_short_the_pages_are() {
    let dev = Dev::start("");
    let bulky = |ts: i64| json!({ "kind": "car", "id": "1", "lat": 0, "lon": 0, "ts": ts, "t": "x".repeat(5000) });
    dev.api.write(&Vec::from_iter((0..2100).map(bulky)));
    let find =
        |format: &str| run(&mut dev.command(&format!("find track --kind car --id 1 --limit 2000 --format {format}")));
    assert_eq!(lines(&find("json").ok()).len(), 2000);
    assert_eq!(find("geojson").ok().matches("1970-").count(), 2000);
}

#[test]
fn export_then_import_gives_the_same_events_in_each_format() {
    let source = Dev::start("");
    let ids = ["=1+1", "'=1", "'t Hart", " padded ", "007", "1.50", "1.5E+20", "a,\"b\"\r\nc;d", "-5", "true", "東京"];
    let attrs = [
        json!({}),
        json!({ "id": 1, "lat": "x", "attrs": { "a": [1.5, null, "=\u{0}\"\\"] }, "distance_m": 3, "": "" }),
        json!({ "n": "007", "t": "1" }),
    ];
    let events = ids.iter().zip(attrs.iter().cycle()).zip(0..).map(|((id, attrs), number)| {
        json!({ "kind": if number % 2 == 0 { "-bus" } else { "船" }, "id": id, "lat": -1e-7 * f64::from(number), "lon": 180 - number, "ts": -1.001 + f64::from(number) * 1e8, "attrs": attrs })
    });
    source.api.write(&events.collect::<Vec<_>>());
    let expected = source.api.get("/v1/events").events();

    for extension in ["csv", "jsonl", "geojson", "parquet"] {
        let (target, file) = (Dev::start(""), source.dir.path().join(format!("all.{extension}")));
        run(source.command("export --flatten=false --lat 0 --lon 180 --radius 9000000 --output").arg(&file)).ok();
        for round in 0..2 {
            run(target.command("import").arg(&file)).ok();
            assert_eq!(target.api.get("/v1/events").events(), expected, "{extension}");
            assert_eq!(target.api.counts(), [11, 11 * round, 0], "{extension}");
        }
    }
    run(&mut source.command("export --output plain.csv")).ok();
    assert_eq!(fs::read_to_string(source.dir.path().join("plain.csv")).unwrap(), source.api.get("/v1/export").text);
    run(&mut source.command("export --output x.csv --radius 1")).fails_with("lat is missing");
    run(&mut source.command("export --output x.xlsx")).fails_with(".parquet");
    assert!(!source.dir.path().join("x.csv").exists() && !source.dir.path().join("x.csv.part").exists());
}

const TRIP: &str =
    "id,time,lat,lon\n1,2018-06-01 10:00:20,1,1\n1,2018-06-01 10:00:10,91,181\n1,2018-06-01 10:00:00,2,2\n";

#[test]
fn import_reports_what_it_skips_and_fails_when_nothing_is_clear() {
    let dev = Dev::start("");
    let import =
        |options: &str, file: &str| run_with_input(&mut dev.command(&format!("import - {options}")), file.as_bytes());
    let preview = import("--kind car --dry-run", TRIP).ok();
    assert!(
        preview.contains("id         column \"id\"")
            && preview.contains("car   1   2018-06-01T10:00:20.000Z  1.0  1.0"),
        "{preview}"
    );
    import("", TRIP).fails_with("--kind");
    import("--kind car", &TRIP.replace("2018-06-01", "01/06/2018")).fails_with("--time-format '%d/%m/%Y %H:%M:%S'");
    import("--kind car", "id,time,lat,lon\n1,2018-06-01 10:00:20,,\n").fails_with("no valid event");
    import(&format!("--kind car --brokers {} --topic positions.dead", dev.brokers()), TRIP).fails_with("check --topic");
    assert_eq!(dev.api.counts(), [0, 0, 0]);

    let imported = import(&format!("--kind car --brokers {}", dev.brokers()), TRIP);
    assert!(imported.err.contains("skipped 1 (position) at line 3: lat 91"), "{}", imported.err);
    assert_eq!((imported.ok().trim(), dev.api.get("/v1/events").events().len()), ("Imported 2 events", 2));
}

#[test]
fn a_replay_is_in_time_order_and_dated_now() {
    let (dev, started_ms) = (Dev::start(""), now_ms());
    run_with_input(&mut dev.command("import - --kind car --replay --speed 40"), TRIP.as_bytes()).ok();
    let events = dev.api.get("/v1/events").events();
    let ts_ms = |index: usize| TimeFormat::default().parse(events[index]["ts"].as_str().unwrap()).unwrap();
    assert!(
        events[0]["lat"] == 2.0 && ts_ms(0) >= started_ms && ts_ms(1) - ts_ms(0) == 500 && ts_ms(1) <= now_ms(),
        "{events:?}"
    );
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_config_file() {
    let dev = Dev::start("");
    dev.api.write(&["a", "b", "c", "d"].map(|kind| event(kind, kind, (0.0, 0.0), 1)));
    let config = |text: &str| fs::write(dev.dir.path().join("c.toml"), text).unwrap();
    let found = |command: &mut std::process::Command| lines(&run(command).ok())[0]["id"].clone();

    config(
        "shards = 2\n[find]\nkind = \"d\"\nallow_partial = true\n[find.latest]\nkind = [\"c\", \"d\"]\n[find.cells]\nres = 3\n",
    );
    assert_eq!(found(&mut dev.command("find events --config c.toml")), "d");
    assert_eq!(found(&mut dev.command("--config=c.toml find latest")), "c");
    assert_eq!(found(dev.command("find latest").env("HEXWAKE_CONFIG", "c.toml").env("HEXWAKE_KIND", "b")), "b");
    assert_eq!(found(dev.command("find latest --config c.toml --kind a").env("HEXWAKE_KIND", "b")), "a");
    assert_eq!(lines(&run(dev.command("find cells --config c.toml").env("HEXWAKE_ALLOW_PARTIAL", "1")).ok()).len(), 1);

    for (text, words) in [
        ("shard = 2", "unknown key shard"),
        ("timezone = \"Asia/Tokyo\"", "move it into the table"),
        ("[query]\nshards = 2", "unknown key query.shards"),
        ("[[topics]]\nname = \"a\"\nlatitude = \"y\"", "unknown field `latitude`"),
        ("[[topics]]\nname = \"a\"\nformat = \"gtfs-realtime\"", "takes a kind"),
        ("[[topics]]\nname = \"a\"\ntimezone = \"Mars\"", "time zone \"Mars\""),
        ("[kafka]\nsasl.password = hunter2", "line 2"),
        ("[kafka]\nsasl.pasword = \"hunter2\"", "sasl.pasword"),
    ] {
        config(text);
        let refused = run(&mut dev.command("ingest --config c.toml --listen 127.0.0.1:0 --metrics 127.0.0.1:0"));
        assert!(!refused.err.contains("hunter2"), "{}", refused.err);
        refused.fails_with(words);
    }
    run(&mut dev.command("dev --data data --listen 127.0.0.1:0")).fails_with("another process");
}
