//! Clients that are too many, too slow or too greedy.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;

fn connect(api: &Api, sent: &str) -> TcpStream {
    let mut stream = TcpStream::connect(api.url.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    stream.write_all(sent.as_bytes()).unwrap();
    stream
}

/// All that comes until the server closes the connection.
fn rest_of(mut stream: TcpStream) -> String {
    let mut text = String::new();
    let outcome = stream.read_to_string(&mut text);
    assert!(outcome.is_ok() || outcome.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionReset));
    text
}

#[test]
fn a_slow_client_is_cut_off() {
    let dev = Dev::start("--client-timeout 2s");
    let silent = connect(&dev.api, "GET /v1/ev");
    let slow = connect(&dev.api, "POST /v1/write HTTP/1.1\r\ncontent-length: 100\r\n\r\n{");
    assert_eq!(dev.api.get("/v1/events").status, 200);
    assert!(!rest_of(silent).contains("200 OK"));
    let answer = rest_of(slow);
    assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("--client-timeout"), "{answer}");
}

#[test]
fn a_connection_too_many_hears_why() {
    let dev = Dev::start("--max-connections 8");
    let idle: Vec<_> = (0..8).map(|_| connect(&dev.api, "")).collect();
    let ask = || rest_of(connect(&dev.api, "GET /healthz HTTP/1.1\r\nconnection: close\r\n\r\n"));
    let answer = ask();
    assert!(answer.starts_with("HTTP/1.1 503") && answer.contains("--max-connections"), "{answer}");
    drop(idle);
    eventually("room again", || ask().starts_with("HTTP/1.1 200").then_some(()));
}

/// Without the bounds, the bodies or the answers alone would each take more than the cap.
#[test]
fn floods_are_refused_within_a_cap_on_memory() {
    const CAP_MIB: u64 = 2048;
    let (dir, port) = (tempfile::tempdir().unwrap(), free_ports());
    let mut capped = Command::new("prlimit");
    capped.arg(format!("--data={}", CAP_MIB << 20)).arg(hexwake("").get_program()).current_dir(dir.path());
    // The cap counts address space, which the allocator would reserve a gibibyte at a time.
    capped.env("MIMALLOC_ARENA_RESERVE", "32MiB").env("TOKIO_WORKER_THREADS", "2");
    let (_process, api) = (
        Process::start(capped.args(["dev", "--client-timeout", "10m", "--listen", &format!("127.0.0.1:{port}")])),
        Api::new(port),
    );
    api.wait_until_ready();
    let wide = |id: i32| json!({ "kind": "k", "id": id, "lat": 0, "lon": 0, "ts": 1, "text": "x".repeat(50_000) });
    api.write(&(0..400).map(wide).collect::<Vec<Value>>());

    let (head, part) = ("POST /v1/write HTTP/1.1\r\ncontent-length: 33000000\r\n\r\n", vec![b' '; 30 << 20]);
    let unfinished: Vec<_> =
        (0..80).map(|_| connect(&api, head)).inspect(|mut stream| drop(stream.write_all(&part))).collect();
    api.post("/v1/write", " ".repeat(30 << 20)).problem(503, "bodies in flight");
    drop(unfinished);

    let succeeded = |stream: &TcpStream| {
        let mut start = [0; 12];
        (&mut &*stream).read_exact(&mut start).unwrap();
        start.ends_with(b"200")
    };
    let request = "GET /v1/events?limit=100000&timeout=1m HTTP/1.1\r\n\r\n";
    let unread: Vec<_> = (0..120).map(|_| connect(&api, request)).collect();
    assert!((1..40).contains(&unread.iter().filter(|stream| succeeded(stream)).count()));
    api.get("/v1/events?limit=100000").problem(503, "have yet to take");
    assert_eq!(api.get("/v1/events?limit=1").ids().len(), 1);
    drop(unread);
    eventually("a large answer", || (api.get("/v1/events?limit=100000").status == 200).then_some(()));
}
