//! The programs that analysts use, on the Liverpool buses.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;

use serde_json::Value;

use crate::export::write_bulky_fleet;
use crate::harness::*;
use crate::kafka::{Broker, Pipeline};
use crate::samples::sample;

const BOX: [&str; 4] = ["-2.99", "53.40", "-2.96", "53.42"];

fn buses() -> Dev {
    let dev = Dev::start("");
    run(dev.command("import --kind bus --id vehicle_id").arg(sample("bus-liverpool-2026.csv"))).ok();
    dev
}

/// How many there are by Hexwake's own API. No test is to pass because all or none match.
fn count(api: &Api, query: &str) -> usize {
    let count = api.get(&format!("/v1/events?limit=9999&{query}")).events().len();
    assert!((1..1533).contains(&count), "{query}");
    count
}

/// It reads every feature, where `ogrinfo` would take the server's word for their number.
fn gdal(source: &str, options: &[&str]) -> Finished {
    run(Command::new("ogr2ogr").args(["-f", "GeoJSONSeq", "/vsistdout/", source]).args(options))
}

fn features(finished: Finished) -> Vec<Value> {
    finished.ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn python(code: &str, argument: &str) -> Finished {
    let code = format!("import sys, pandas as pd; argument = sys.argv[1]; {code}");
    run(Command::new(in_repository("target/python/bin/python")).args(["-c", &code, argument]))
}

/// As the manual has it: curl saves the file, which is `FILE` in the query.
fn duckdb(sql: &str, url: &str) -> Finished {
    let file = tempfile::NamedTempFile::new().unwrap();
    let saved = run(Command::new("curl").args(["-fsS", url, "-o"]).arg(file.path()));
    let sql = sql.replace("FILE", &format!("'{}'", file.path().display()));
    if saved.code != 0 { saved } else { python("import duckdb; print(*duckdb.sql(argument).fetchall()[0])", &sql) }
}

#[test]
#[ignore = "needs the sample files and GDAL"]
fn gdal_reads_collections_and_tiles() {
    let Dev { api, .. } = &buses();
    let service = format!("OAPIF:{}/ogc", api.url);
    let events =
        |options: &[&str]| features(gdal(&service, &[&["events.bus", "-oo", "PAGE_SIZE=100"], options].concat()));
    assert_eq!((events(&[]).len(), features(gdal(&service, &["latest.bus"])).len()), (1533, 8));
    assert_eq!(events(&[&["-spat"][..], &BOX].concat()).len(), count(api, &format!("bbox={}", BOX.join(","))));
    let hour = "ts >= '2026-01-26T17:00:00Z' AND ts < '2026-01-26T18:00:00Z'";
    assert_eq!(events(&["-where", hour]).len(), count(api, "from=2026-01-26T17:00:00Z&to=2026-01-26T18:00:00Z"));
    assert_eq!(events(&["-where", "bearing > 180"]).len(), count(api, "where=bearing>180"));
    assert_eq!(events(&["-where", "id = '4716'"]).len(), count(api, "id=4716"));
    let filtered = format!("{service}/collections/events.bus?filter=bearing%3E180");
    assert_eq!(features(gdal(&filtered, &[])).len(), count(api, "where=bearing>180"));
    let summary = run(Command::new("ogrinfo").args(["-so", &service, "events.bus"])).ok();
    assert!(["Count: 1533", "bearing: Integer", "ts: DateTime"].iter().all(|line| summary.contains(line)), "{summary}");

    let tile = |place: &str| {
        let options = ["-oo", "CLIP=NO", "-t_srs", "EPSG:4326"];
        features(gdal(&format!("MVT:{}/v1/tiles/{place}.mvt", api.url), &options))
    };
    let (drawn, latest) = (tile("9/251/165"), api.get("/v1/latest").events());
    assert_eq!(drawn.len(), 8);
    for (feature, event) in drawn.iter().zip(&latest) {
        let off = |place: usize, name: &str| {
            feature["geometry"]["coordinates"][place].as_f64().unwrap() - event[name].as_f64().unwrap()
        };
        assert!(off(0, "lon").abs() < 2e-4 && off(1, "lat").abs() < 2e-4, "{feature} {event}");
        assert_eq!(
            [&feature["properties"]["id"], &feature["properties"]["trip_id"]],
            [&event["id"], &event["attrs"]["trip_id"]]
        );
    }
    api.write(&Vec::from_iter(
        (0..6000).map(|id| event("crowd", &id.to_string(), (53.4, -3.0 + f64::from(id) / 1e5), 1)),
    ));
    api.counts();
    let cells = tile("9/251/165");
    assert!(cells.iter().all(|cell| cell["geometry"]["type"].as_str().unwrap().ends_with("Polygon")));
    assert_eq!(cells.iter().map(|cell| cell["properties"]["count"].as_u64().unwrap()).sum::<u64>(), 6008);
}

#[test]
#[ignore = "needs the sample files, GDAL, pandas and DuckDB"]
fn pandas_duckdb_and_gdal_read_an_export() {
    let Dev { api, .. } = &buses();
    let (url, southward) = (format!("{}/v1/export?kind=bus&format=", api.url), count(api, "where=bearing>180"));
    for format in ["csv", "parquet"] {
        let code =
            format!("df = pd.read_{format}(argument); print(len(df), df.id.nunique(), (df.bearing > 180).sum())");
        assert_eq!(python(&code, &format!("{url}{format}")).ok().trim(), format!("1533 8 {southward}"));
        let columns = "count(*), count(DISTINCT id), count_if(bearing > 180), min(epoch(ts))::bigint";
        let answer = duckdb(&format!("SELECT {columns} FROM read_{format}(FILE)"), &format!("{url}{format}")).ok();
        assert_eq!(answer.trim(), format!("1533 8 {southward} 1769442912"));
    }
    assert_eq!(features(gdal(&format!("{url}geojson&flatten=true"), &["-where", "bearing > 180"])).len(), southward);
}

/// Passes on connections until one sends no request. In the first answer that is long, it calls `midway`.
fn relay(listener: &TcpListener, to: &str, midway: impl FnOnce() + Send) {
    let mut midway = Some(midway);
    std::thread::scope(|scope| {
        for mut client in listener.incoming().map(Result::unwrap) {
            let mut server = TcpStream::connect(to).unwrap();
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") {
                head.push(0);
                let end = head.len() - 1;
                if client.read_exact(&mut head[end..]).is_err() {
                    return;
                }
            }
            server.write_all(&[&head[..head.len() - 2], b"connection: close\r\n\r\n"].concat()).unwrap();
            let (mut request_body, mut onward) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            scope.spawn(move || drop(std::io::copy(&mut request_body, &mut onward)));
            let is_long = std::io::copy(&mut (&server).take(100_000), &mut client).is_ok_and(|bytes| bytes == 100_000);
            midway.take_if(|_| is_long).into_iter().for_each(|call| call());
            let _ = std::io::copy(&mut server, &mut client);
            let _ = client.shutdown(Shutdown::Both);
        }
    });
}

#[test]
#[ignore = "needs GDAL, pandas and DuckDB, and starts Apache Kafka"]
fn an_export_whose_tablets_go_away_is_an_error_in_every_client() {
    let broker = Broker::start(&[]);
    let mut pipeline = Pipeline::start(&broker, "", "");
    write_bulky_fleet(&pipeline.api);
    let (address, file) = (pipeline.api.url.replace("http://", ""), pipeline.data.with_extension("csv"));
    let export = |url: &str, format: &str| format!("{url}/v1/export?timeout=3s&format={format}");
    type Client<'a> = &'a dyn Fn(&str) -> Finished;
    let clients: [(&str, Client<'_>); 4] = [
        ("IncompleteRead", &|url| python("pd.read_csv(argument)", &export(url, "csv"))),
        ("transfer closed", &|url| duckdb("SELECT count(*) FROM read_csv(FILE)", &export(url, "csv"))),
        ("transfer closed", &|url| gdal(&export(url, "csv"), &[])),
        ("broke off", &|url| run(hexwake(&format!("export --timeout 3s --url {url} --output")).arg(&file))),
    ];
    for (words, client) in clients {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (ingest, address) = (&mut pipeline.ingest, &address);
        std::thread::scope(|scope| {
            scope.spawn(move || relay(&listener, address, || ingest.kill()));
            let finished = client(&url);
            // It ends the relay, if the client has not.
            drop(TcpStream::connect(url.replace("http://", "")));
            assert!(finished.code != 0 && finished.err.contains(words), "{words}: {} {}", finished.code, finished.err);
        });
        pipeline.restart_ingest("");
        pipeline.api.wait_until_ready();
    }
    assert!(!file.exists() && pipeline.query.log().contains("an export broke off"));
}

#[test]
#[ignore = "needs the sample files and QGIS"]
fn qgis_loads_a_layer_and_a_tile() {
    let Dev { api, .. } = &buses();
    let mut python = Command::new("/usr/bin/python3");
    python
        .arg(in_repository("cli/tests/system/qgis_layers.py"))
        .arg(&api.url)
        .args(BOX)
        .env("QT_QPA_PLATFORM", "offscreen");
    let counts =
        format!("1533 8 {} {} drawn", count(api, &format!("bbox={}", BOX.join(","))), count(api, "where=bearing>180"));
    assert_eq!(run(&mut python).ok().trim(), counts);
}
