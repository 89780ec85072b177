//! Signed tokens, their limits, an OpenID Connect provider, and the audit log.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use openssl::rsa::Rsa;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;
use crate::sse::Sse;

const KEY: &str = "a-signing-key-of-32-bytes-or-more";

fn token(options: &str) -> String {
    run(hexwake(&format!("token --name ann {options}")).env("HEXWAKE_TOKEN_KEYS", KEY)).ok().trim().into()
}

/// With a client that is its admin.
fn start(options: &str) -> (Dev, Api) {
    let dev = Dev::start(&format!("--admin-token adm1n --token-keys {KEY} {options}"));
    let admin = dev.api.with_token("adm1n");
    (dev, admin)
}

/// The car 1 drives beside others. All that is not its own, or is hidden, has "secret" in it.
fn drive(admin: &Api, seconds: std::ops::Range<i64>) {
    let at = |second: i64, kind, id: &str, lon_offset: f64| {
        let own = if (kind, id) == ("car", "1") && second >= 1000 { "seen" } else { "secret" };
        let attrs = json!({ "note": own, "pay": "secret", own: 1 });
        json!({ "kind": kind, "id": id, "lat": (second / 600) as f64 / 100.0, "lon": lon_offset, "ts": second, "attrs": attrs })
    };
    let others =
        |second| [at(second, "car", "1", 0.0), at(second, "car", "1secret", 1e-4), at(second, "secret", "1", 2e-4)];
    admin.write(&Vec::from_iter(seconds.step_by(100).flat_map(others)));
}

#[test]
fn no_route_shows_a_token_for_one_object_anything_else() {
    let ((dev, admin), limits) = (start(""), "--kind car --id 1 --from 1000 --attrs note,seen --expires 1h");
    admin.fence("1", json!({ "kind": "car", "id": "1", "bbox": [-1, -1, 1, 1] }));
    admin.fence("secret", json!({ "id": "1secret" }));
    admin.fence("secret-pay", json!({ "kind": "car", "id": "1", "where": "pay = 'secret' AND note = 'seen'" }));
    drive(&admin, 0..3000);
    admin.counts();
    let own = token(&format!("--scope admin {limits}"));
    let api = dev.api.with_token(&own);
    // A store that has only what the token may see must give the same answers.
    let alone = Dev::start("");
    alone.api.fence("1", json!({ "kind": "car", "id": "1", "bbox": [-1, -1, 1, 1] }));
    let visible = admin.all_events(json!({ "kind": "car", "id": "1", "from": 1000, "attrs": "note,seen" }));
    alone.api.write(&visible);

    let (document, mut compared) = (dev.api.get("/openapi.json").json(), 0);
    for (path, item) in document["paths"].as_object().unwrap() {
        let required = [("cells", "?res=9"), ("visits", "?fence=1"), ("contacts", "?within=900")];
        let url = filled_in(path) + required.iter().find(|(end, _)| path.ends_with(end)).map_or("", |(_, query)| query);
        let is_open = dev.api.get(&url).status != 401;
        let is_stream = item["get"]["responses"]["200"]["content"]["text/event-stream"].is_object();
        for method in ["get", "post"].into_iter().filter(|method| item[method].is_object() && !is_open && !is_stream) {
            let ask = |api: &Api| api.request(method.to_uppercase().parse().unwrap(), &url, |request| request);
            let reply = ask(&api);
            assert!(!reply.text.contains("secret"), "{url}: {}", reply.text);
            let is_of_the_store =
                ["status", "keys", "rejections", "sweep", "backup"].iter().any(|end| url.ends_with(end));
            if is_of_the_store || (method, &*url) == ("post", "/v1/fences") {
                reply.problem(403, "without limits");
                continue;
            }
            let plain = |api: &Api, reply: Reply| match serde_json::from_str::<Value>(&reply.text.replace(&api.url, ""))
            {
                Ok(Value::Object(mut body)) => {
                    assert!(api.url == alone.api.url || body.get("meta").is_none_or(|meta| meta["scanned"] == 0));
                    body.retain(|name, _| name != "meta" && name != "timeStamp");
                    (reply.status, Value::from(body))
                }
                _ => (reply.status, reply.text.into()),
            };
            assert_eq!(plain(&api, reply), plain(&alone.api, ask(&alone.api)), "{method} {url}");
            compared += 1;
        }
    }
    assert!(compared >= 37 && visible.len() == 20, "{compared}");
    assert_eq!(
        api.get("/v1/events?limit=1").json()["next"].as_str().map(hash_in),
        alone.api.get("/v1/events?limit=1").json()["next"].as_str().map(hash_in)
    );

    // The first that each stream sends after the others' events must be the token's own.
    admin.fence("far", json!({ "bbox": [-1, 0.06, 1, 1] }));
    admin.fence("secret-far", json!({ "bbox": [-1, 0.05, 1, 1], "where": "pay IS NOT NULL" }));
    let [mut positions, mut alerts] =
        ["stream", "alerts"].map(|route| Sse::open(&dev.api, &format!("/v1/{route}?access_token={own}")));
    let streams =
        document["paths"].as_object().unwrap().values().filter(|item| item.to_string().contains("event-stream"));
    assert_eq!(streams.count(), 2);
    assert_eq!(
        [positions.next(), positions.next()],
        [("position".into(), visible[19].clone()), ("ready".into(), json!({}))]
    );
    alerts.first_id();
    drive(&admin, 3000..3700);
    let attrs = json!({ "note": "seen", "seen": 1 });
    for (_, sent) in std::iter::repeat_with(|| positions.next()).take(7).chain([alerts.next()]) {
        assert_eq!([&sent["kind"], &sent["id"], &sent["attrs"]], [&json!("car"), &json!("1"), &attrs]);
        assert!(!sent.to_string().contains("secret"), "{sent}");
    }
}

#[test]
fn an_alert_is_shown_by_what_its_fence_tested_when_it_was_raised() {
    let (dev, admin) = start("");
    let url = format!("/v1/alerts?access_token={}", token("--scope read --kind car --id 1 --attrs note --expires 1h"));
    admin.fence("speeding", json!({ "where": "speed > 66" }));
    admin.fence("pickup", json!({ "bbox": [1, 1, 3, 3], "where": "note IS NULL" }));
    let start = Sse::open(&dev.api, &url).first_id();
    admin.write(&[json!({ "kind": "car", "id": "1", "lat": 0, "lon": 0, "ts": 1, "speed": 90 })]);
    admin.write(&[json!({ "kind": "car", "id": "1", "lat": 2, "lon": 2, "ts": 2, "speed": 10 })]);
    admin.fence("speeding", json!({ "bbox": [8, 8, 9, 9] }));
    assert_eq!(admin.delete("/v1/fences/pickup").status, 204);
    let (_, first) = Sse::resume(&dev.api, &url, &start).next();
    assert_eq!([&first["fence"], &first["type"], &first["attrs"]], [&json!("pickup"), &json!("enter"), &json!({})]);
}

#[test]
fn the_ids_of_alerts_tell_a_token_with_limits_nothing_of_others() {
    use hexwake_model::stored::AlertCursor;
    let (dev, admin) = start("");
    let url = format!("/v1/alerts?access_token={}", token("--scope read --kind taxi --expires 1h"));
    admin.fence("all", json!({}));
    let mut stream = Sse::open(&dev.api, &url);
    let first = stream.first_id();
    let arrive = |kind, id: i32| event(kind, &id.to_string(), (0.0, 0.0), 1);
    admin.write(&Vec::from_iter((0..300).map(|id| arrive("bus", id))));
    let ids = [1, 2].map(|id| {
        admin.write(&[arrive("taxi", id)]);
        stream.next();
        stream.last_id.clone()
    });
    for id in &ids {
        let bytes = URL_SAFE_NO_PAD.decode(id).unwrap();
        let AlertCursor { log, next, .. } = prost::Message::decode(&bytes[..bytes.len() - 4]).unwrap();
        assert_eq!((log, next, id.len()), (1, vec![], ids[0].len()));
    }
    assert_eq!(Sse::resume(&dev.api, &url, &ids[0]).next().1["id"], "2");
    let mut whole = Sse::resume(&dev.api, &url, &first);
    assert_eq!([whole.next().1["kind"].take(), whole.next().1["kind"].take()], ["taxi"; 2]);
}

#[test]
fn a_token_with_limits_cannot_use_up_the_kinds_or_the_erasures() {
    let (dev, admin) = start("--shards 1");
    let api = dev.api.with_token(&token("--scope admin --id 1 --expires 1h"));
    let of_kinds =
        |kinds: std::ops::Range<i32>| Vec::from_iter(kinds.map(|kind| event(&format!("k{kind}"), "1", (0.0, 0.0), 1)));
    api.post("/v1/write", json!(of_kinds(0..65))).problem(403, "lists no kinds");
    api.write(&of_kinds(0..64));
    api.post("/v1/write", json!(of_kinds(64..65))).problem(403, "lists no kinds");
    admin.write(&of_kinds(64..66));
    api.write(&of_kinds(0..66));

    api.write(&Vec::from_iter((100..400).map(|ts| event("k0", "1", (0.0, 0.0), ts))));
    let erase = |ts: i32| api.delete(&format!("/v1/events?from={ts}&to={}", ts + 1));
    (100..292).for_each(|ts| assert_eq!(erase(ts).json()["erased"], 1));
    erase(292).problem(503, "192 erasures wait");
    assert_eq!(admin.delete("/v1/events?from=399").json()["erased"], 1);
}

/// The 16 bytes that end a cursor of events, before its checksum, are a hash of the attributes.
fn hash_in(cursor: &str) -> Vec<u8> {
    URL_SAFE_NO_PAD.decode(cursor).unwrap().into_iter().rev().skip(4).take(16).collect()
}

#[test]
fn limits_hold_for_what_a_request_names_and_for_what_it_changes() {
    let (dev, admin) = start("");
    admin.fence("all", json!({}));
    admin.fence("pay", json!({ "where": "pay > 1" }));
    drive(&admin, 0..2000);
    let api = dev.api.with_token(&token("--scope admin --kind car --id 1 --from 1000 --attrs note --expires 1h"));
    for query in ["id=1secret", "kind=secret", "id_prefix=1s", "to=999"] {
        assert_eq!(api.get(&format!("/v1/events?consistency=strong&{query}")).ids().len(), 0, "{query}");
    }
    assert_eq!(api.get("/v1/events?attrs=pay,note&fence=all&from=0").events()[0]["attrs"], json!({ "note": "seen" }));
    for route in ["objects/car/1secret", "objects/car/none/track", "objects/secret/1/contacts?within=9"] {
        api.get(&format!("/v1/{route}")).problem(403, "not for the");
    }
    for url in
        ["/v1/latest?where=pay%3E1", "/v1/export?where=note=pay", "/ogc/collections/events.car/items?filter=pay=1"]
    {
        api.get(url).problem(403, "may not see the attribute \"pay\"");
    }
    api.get("/v1/events?fence=pay").problem(400, "no fence");
    assert_eq!([api.get("/v1/fences/all").status, api.delete("/v1/fences/all").status], [404; 2]);
    api.put("/v1/fences/all", json!({ "kind": "car", "id": "1" })).problem(403, "exists");
    api.put("/v1/fences/new", json!({ "kind": "car" })).problem(403, "within the token's limits");
    api.fence("new", json!({ "kind": "car", "id": "1" }));
    api.delete("/v1/fences?prefix=a").problem(403, "without limits");

    let own = event("car", "1", (0.0, 0.0), 5000);
    for (name, value) in [("id", json!("2")), ("kind", json!("bus")), ("ts", json!(999)), ("pay", json!(1))] {
        let mut other = own.clone();
        other[name] = value;
        api.post("/v1/write", json!([own, other])).problem(403, "at index 1");
    }
    api.delete("/v1/objects/car/1").problem(403, "limited in time");
    api.delete("/v1/events?where=pay IS NULL").problem(403, "may not see");
    api.write(&[own]);
    assert_eq!(api.delete("/v1/events?from=0").json()["erased"], 11);
    assert_eq!(admin.all_events(json!({})).len(), 50);
}

fn claims(changes: Value) -> Value {
    let mut claims =
        json!({ "iss": "hexwake", "aud": "hexwake", "sub": "x", "scope": "read", "exp": now_ms() / 1000 + 600 });
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    claims
}

fn signed_with(key: &[u8], claims: &Value) -> String {
    jsonwebtoken::encode(&Header::default(), claims, &EncodingKey::from_secret(key).unwrap()).unwrap()
}

#[test]
fn a_token_works_only_as_it_was_signed_and_only_until_it_expires() {
    let dev = Dev::start(&format!("--token-keys newer-{KEY},{KEY}"));
    let read = |token: &str| dev.api.with_token(token).get("/v1/latest");
    let sign = |changes| signed_with(KEY.as_bytes(), &claims(changes));
    assert_eq!(
        [read(&sign(json!({}))), read(&signed_with(format!("newer-{KEY}").as_bytes(), &claims(json!({}))))]
            .map(|it| it.status),
        [200; 2]
    );
    read(&signed_with(b"withdrawn", &claims(json!({})))).problem(401, "no key");
    read(&sign(json!({ "exp": now_ms() / 1000 }))).problem(401, "expired");
    read(&sign(json!({ "exp": null }))).problem(401, "exp");
    read(&sign(json!({ "aud": "other" }))).problem(401, "audience");
    read(&sign(json!({ "aud": null }))).problem(401, "aud");
    read(&sign(json!({ "iss": "other" }))).problem(401, "issuer");
    read(&sign(json!({ "hexwake": { "ids": ["1"] } }))).problem(401, "unknown field");
    for limits in [json!(null), json!({ "id": null }), json!({ "kind": [] }), json!({ "id_prefix": "" }), json!([])] {
        let mut blank = claims(json!({}));
        blank["hexwake"] = limits;
        read(&signed_with(KEY.as_bytes(), &blank)).problem(401, "claim hexwake");
    }
    let limited = token("--scope read --id 1 --expires 1h");
    let [header, _, signature] = Vec::from_iter(limited.split('.'))[..] else { panic!() };
    let [wider, none] =
        [claims(json!({})), json!({ "alg": "none" })].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    for forged in [[header, &wider, signature], [header, &wider, ""], [&none, &wider, ""]] {
        read(&forged.join(".")).problem(401, "not one of this server's");
    }

    let (body, writer) = (event("car", "1", (0.0, 0.0), 1), token("--scope write --expires 1h"));
    read(&writer).problem(403, "scope read");
    dev.api.with_token(&limited).post("/v1/write", &body).problem(403, "scope write");
    dev.api.post(&format!("/v1/write?access_token={writer}"), &body).problem(401, "needs a token");
    run_with_input(&mut dev.command(&format!("import - --token {writer}")), body.to_string().as_bytes()).ok();
    let tiles = dev.api.get(&format!("/v1/tiles.json?access_token={limited}&kind=car")).json()["tiles"][0].take();
    assert!(tiles.as_str().unwrap().ends_with(&format!("?kind=car&access_token={limited}")));

    // On a busy machine, a short-lived token may expire before it is used.
    let mut streams = ["stream", "alerts"]
        .map(|route| Sse::open(&dev.api, &format!("/v1/{route}?access_token={}", token("--scope read --expires 10s"))));
    for stream in &mut streams {
        let (_, reason) = std::iter::repeat_with(|| stream.next()).find(|(name, _)| name == "reset").unwrap();
        assert!(reason["detail"] == "the token has expired" && stream.has_ended());
    }
    run(&mut hexwake("token --name a --scope read --expires 1h")).fails_with("HEXWAKE_TOKEN_KEYS");
}

/// Serves a discovery document, and the key set that is in `keys` at the time.
fn provider(keys: Arc<Mutex<Value>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let discovery = json!({ "issuer": url, "jwks_uri": format!("{url}/keys") });
    std::thread::spawn(move || {
        for mut socket in listener.incoming().map(Result::unwrap) {
            let head = Vec::from_iter(
                BufReader::new(&socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
            );
            let is_discovery = head.first().is_some_and(|line| line.contains("/.well-known/openid-configuration"));
            let body = if is_discovery { discovery.clone() } else { keys.lock().unwrap().clone() };
            let _ = write!(socket, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{body}");
        }
    });
    url
}

#[test]
fn a_providers_tokens_are_checked_by_its_current_keys_its_issuer_and_the_audience() {
    let (pairs, keys) = ([(); 2].map(|()| Rsa::generate(2048).unwrap()), Arc::new(Mutex::new(json!("not a key set"))));
    let publish = |number: usize| {
        let [n, e] = [pairs[number].n(), pairs[number].e()].map(|part| URL_SAFE_NO_PAD.encode(part.to_vec()));
        *keys.lock().unwrap() =
            json!({ "keys": [{ "kty": "new" }, { "kty": "RSA", "kid": number.to_string(), "n": n, "e": e }] });
    };
    let issuer = provider(keys.clone());
    let dev = Dev::start(&format!("--oidc-issuer {issuer} --oidc-audience fleet --oidc-rights-claim realm.roles"));
    let usual = |mut changes: Value| {
        let realm = json!({ "roles": ["hexwake:read", "hexwake:unlimited"] });
        for (name, value) in [("iss", json!(issuer)), ("aud", json!(["fleet", "other"])), ("realm", realm)] {
            changes.as_object_mut().unwrap().entry(name).or_insert(value);
        }
        claims(changes)
    };
    let with = |number: usize, changes: Value| {
        let header = Header { kid: Some(number.to_string()), ..Header::new(Algorithm::RS256) };
        let key = EncodingKey::from_rsa_der(&pairs[number].private_key_to_der().unwrap());
        dev.api.with_token(&jsonwebtoken::encode(&header, &usual(changes), &key).unwrap())
    };
    with(0, json!({})).get("/v1/latest").problem(503, "cannot read");
    publish(0);
    eventually("the first key", || (with(0, json!({})).get("/v1/latest").status == 200).then_some(()));
    let writer = with(0, json!({ "realm.roles": "openid hexwake:write hexwake:unlimited" }));
    writer.write(&[event("car", "1", (0.0, 0.0), 1), event("car", "2", (0.0, 0.0), 1)]);
    assert_eq!(with(0, json!({ "hexwake": { "id": ["2"] } })).get("/v1/latest").ids(), ["2"]);
    let reader = json!({ "roles": ["hexwake:read"] });
    assert_eq!(with(0, json!({ "realm": reader, "hexwake": r#"{"id":["1"]}"# })).get("/v1/latest").ids(), ["1"]);
    for (changes, words) in [
        (json!({ "realm": reader }), "needs limits"),
        (json!({ "realm": reader, "hexwake": {} }), "needs limits"),
        (json!({ "realm": null, "scope": "hexwake:admin hexwake:unlimited" }), "has none of"),
        (json!({ "realm": { "roles": ["admin", "hexwake:unlimited"] } }), "has none of"),
    ] {
        with(0, changes).get("/v1/latest").problem(403, words);
    }
    with(0, json!({ "scope": "hexwake:admin" })).delete("/v1/objects/car/1").problem(403, "scope admin");
    for (changes, words) in
        [(json!({ "aud": "other" }), "audience"), (json!({ "iss": "x" }), "issuer"), (json!({ "exp": 1 }), "expired")]
    {
        with(0, changes).get("/v1/latest").problem(401, words);
    }
    let with_public_key_as_secret = signed_with(&pairs[0].public_key_to_der_pkcs1().unwrap(), &usual(json!({})));
    dev.api.with_token(&with_public_key_as_secret).get("/v1/latest").problem(401, "no key");

    with(1, json!({})).get("/v1/latest").problem(401, "no key");
    publish(1);
    eventually("the second key", || (with(1, json!({})).get("/v1/latest").status == 200).then_some(()));
    with(0, json!({})).get("/v1/latest").problem(401, "no key");
    let query = "query --listen 127.0.0.1:0 --oidc-issuer http://id.example --oidc-audience a";
    run(&mut hexwake(query)).fails_with("--oidc-rights-claim");
    run(&mut hexwake(&format!("{query} --oidc-rights-claim roles"))).fails_with("https");
}

#[test]
fn the_audit_log_says_who_did_what_and_holds_no_token() {
    for all in ["", "--audit-all"] {
        let (dev, admin) = start(&format!("--audit-log audit.jsonl {all}"));
        let own = token("--scope admin --expires 1h");
        let ann = dev.api.with_token(&own);
        admin.write(&[event("car", "1", (0.0, 0.0), 1)]);
        dev.api.get(&format!("/v1/latest?access%5Ftoken={own}")).json();
        dev.api.get(&format!("/v1/backup?access_token={own}x")).problem(401, "not one of");
        ann.fence("f", json!({}));
        assert_eq!(ann.post("/v1/export", json!({ "kind": "car" })).status, 200);
        ann.delete("/v1/events?id=1&where=not%20driver='Bob'%20or%20true").json();
        admin.post("/v1/sweep", "").json();

        let expected = [
            ("the admin token", "write", "/v1/write", 200),
            ("ann", "read", "/v1/latest", 200),
            ("", "backup", "/v1/backup", 401),
            ("ann", "change_fences", "/v1/fences/f", 200),
            ("ann", "export", "/v1/export", 200),
            ("ann", "erase", "/v1/events?id=1&where=driver", 200),
            ("the admin token", "sweep", "/v1/sweep", 200),
        ];
        let text = std::fs::read_to_string(dev.dir.path().join("audit.jsonl")).unwrap();
        let entries = Vec::from_iter(text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        let text_of = |entry: &'_ Value, name: &str| entry[name].as_str().unwrap_or_default().to_owned();
        let found = entries
            .iter()
            .map(|it| (text_of(it, "who"), text_of(it, "action"), text_of(it, "url"), it["status"].clone()));
        let expected = expected[if all.is_empty() { 2 } else { 0 }..]
            .iter()
            .map(|it| (it.0.into(), it.1.into(), it.2.into(), json!(it.3)));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
        assert!(text.contains(r#""parameters":"kind=car""#) && text.contains(r#""events":1"#), "{text}");
        assert!(!text.contains("Bob"), "{text}");
        let signature = own.rsplit('.').next().unwrap();
        assert!(![text, dev.process.log(), dev.api.get("/metrics").text].concat().contains(signature));
    }
    let dev = Dev::start("");
    dev.api.request(Method::DELETE, "/v1/objects/car/1", |request| request);
    assert!(dev.process.log().contains(r#""who":"anyone""#));
}
