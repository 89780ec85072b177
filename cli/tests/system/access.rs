//! Tokens, other sites' pages, and TLS.

use reqwest::Method;

use crate::harness::*;
use crate::kafka::Pipeline;

#[test]
fn each_token_may_do_its_part_and_no_more() {
    let dev = Dev::start("--admin-token adm1n --write-token wr1te --read-token re4d");
    let body = event("car", "1", (1.0, 1.0), 1).to_string();
    for (method, path, weakest) in [
        (Method::GET, "/v1/events", 0),
        (Method::POST, "/v1/latest", 0),
        (Method::GET, "/v1/status", 0),
        (Method::GET, "/v1/rejections", 0),
        (Method::GET, "/v1/objects/car/1/track", 0),
        (Method::POST, "/v1/write", 1),
        (Method::DELETE, "/v1/objects/car/1", 2),
        (Method::POST, "/v1/sweep", 2),
        (Method::HEAD, "/v1/backup", 2),
    ] {
        let body = if path == "/v1/write" { body.clone() } else { String::new() };
        let ask = |token: &str| {
            dev.api.request(method.clone(), path, |request| request.bearer_auth(token).body(body.clone()))
        };
        for (strength, token) in ["re4d", "wr1te", "adm1n"].into_iter().enumerate() {
            let status = ask(token).status;
            assert!(if strength < weakest { status == 403 } else { status / 100 == 2 }, "{token} on {path}: {status}");
        }
        assert_eq!(["", "adm1", "adm1nn", "ADM1N"].map(|token| ask(token).status), [401; 4], "{path}");
    }
    let refusal = dev.api.get("/v1/events");
    refusal.problem(401, "needs a token");
    assert_eq!(refusal.header("www-authenticate"), "Bearer");
    assert_eq!(["/healthz", "/metrics", "/openapi.json"].map(|path| dev.api.get(path).status), [200; 3]);
    run(&mut dev.command("find latest")).fails_with("--token");
    run(dev.command("find latest").env("HEXWAKE_READ_TOKEN", "re4d")).ok();
    run(&mut dev.command("backup --to copy --token wr1te")).fails_with("needs the admin token");
    assert!(!dev.process.log().contains("adm1n"));
}

#[test]
fn every_route_is_closed_unless_it_is_known_to_be_open() {
    let dev = Dev::start("--read-token re4d");
    let document = dev.api.get("/openapi.json").json();
    let paths = document["paths"].as_object().unwrap().keys().map(|path| filled_in(path));
    for path in
        paths.chain(["/ogc", "/", "/assets/app.js", "/unknown", "//v1/latest", "/%761/latest"].map(String::from))
    {
        let is_open = ["/healthz", "/readyz", "/metrics", "/openapi.json", "/", "/assets/app.js"].contains(&&*path);
        for method in [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::DELETE] {
            assert_eq!(dev.api.request(method, &path, |request| request).status != 401, is_open, "{path}");
        }
    }
}

#[test]
fn listening_beyond_loopback_needs_a_token_or_a_flag() {
    let dir = tempfile::tempdir().unwrap();
    for (command, guard) in
        [("dev", "HEXWAKE_ADMIN_TOKEN"), ("query", "HEXWAKE_ADMIN_TOKEN"), ("ingest", "HEXWAKE_SECRET")]
    {
        run(hexwake(&format!("{command} --listen 0.0.0.0:0")).current_dir(dir.path())).fails_with(guard);
    }
    run(hexwake("dev --listen 127.0.0.1:0").env("HEXWAKE_ADMIN_TOKEN", "").current_dir(dir.path()))
        .fails_with("is empty");
}

#[test]
fn a_page_of_another_origin_can_neither_read_nor_write_unless_it_is_allowed() {
    let dev = Dev::start("--allow-origin https://App.example.com/ --allow-host fleet.example.com");
    let write = |name: &str, value: &str| {
        let body = event("car", value, (1.0, 1.0), 1).to_string();
        dev.api.request(Method::POST, "/v1/write", |request| request.header(name, value).body(body))
    };
    for origin in ["https://other.example.com", "http://app.example.com", "null", "http://127.0.0.1:1"] {
        write("origin", origin).problem(403, "--allow-origin");
    }
    write("host", "rebound.example.com").problem(403, "--allow-host");
    write("sec-fetch-site", "cross-site").problem(403, "another origin");
    assert_eq!(dev.api.counts()[0], 0);

    assert_eq!(write("origin", &dev.api.url).status, 200);
    assert_eq!(["fleet.example.com:443", "localhost:1", "[::1]:1"].map(|host| write("host", host).status), [200; 3]);
    let allowed = "https://app.example.com";
    assert_eq!(write("origin", allowed).header("access-control-allow-origin"), allowed);
    let preflight = dev.api.request(Method::OPTIONS, "/v1/write", |request| {
        request.header("origin", allowed).header("access-control-request-method", "POST")
    });
    assert!(preflight.status == 200 && preflight.header("access-control-allow-headers").contains("authorization"));
}

#[test]
fn tls_and_the_secret_guard_both_links() {
    let dir = tempfile::tempdir().unwrap();
    let [(cert, key), (stranger, _)] = ["ours", "other"].map(|name| {
        let [cert, key] = ["crt", "key"].map(|extension| format!("{}/{name}.{extension}", dir.path().display()));
        make_certificate(&cert, &key);
        (cert, key)
    });
    let tls = format!("--tls-cert {cert} --tls-key {key}");
    let mut pipeline = Pipeline::spawn(&format!("127.0.0.1:{}", free_ports()), "", &format!("{tls} --secret s3cret"));
    let api = pipeline.api.clone();
    for (options, words) in [
        (format!("--ingest-ca {cert} --secret wrong"), "the same --secret"),
        (format!("--ingest-ca {cert}"), "the same --secret"),
        (format!("--ingest-ca {stranger} --secret s3cret"), "not trusted"),
        ("--secret s3cret".into(), "does not answer"),
    ] {
        pipeline.restart_query(&options);
        eventually(words, || api.get("/v1/status").text.contains(words).then_some(()));
    }

    pipeline.restart_query(&format!("--ingest-ca {cert} --secret s3cret {tls}"));
    let find =
        |options: &str| run(&mut hexwake(&format!("find latest --url {} {options}", api.url.replace("http", "https"))));
    eventually("an answer over TLS", || (find(&format!("--ca {cert}")).code == 0).then_some(()));
    find(&format!("--ca {stranger}")).fails_with("certificate");
    find("").fails_with("certificate");
    assert_eq!(api.get("/healthz").status, 0);
    run(&mut hexwake(&format!("query --listen 127.0.0.1:0 --tls-cert {stranger} --tls-key {key}")))
        .fails_with("that certificate's key");
}
