//! Starts processes, ends them whatever happens, and talks to them.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::producer::{FutureProducer, FutureRecord};
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    RUNTIME.block_on(future)
}

/// Waits for something that must happen. The bound only keeps a broken test from hanging.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(90), "never saw {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// The first of three free ports. They are below the range that the system hands out, so they stay free.
pub fn free_ports() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    loop {
        let first = 20_000 + (std::process::id() % 30) as u16 * 400 + NEXT.fetch_add(3, Ordering::Relaxed);
        if (first..first + 3).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok()) {
            return first;
        }
    }
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// `words` are split at spaces.
pub fn hexwake(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hexwake"));
    command.args(words.split_whitespace());
    command
}

pub struct Finished {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Finished {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}\n{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub fn fails_with(self, words: &str) {
        assert!(self.code == 1 && self.err.contains(words), "exit {}: {}", self.code, self.err);
    }
}

pub fn run(command: &mut Command) -> Finished {
    run_with_input(command, b"")
}

pub fn run_with_input(command: &mut Command, input: &[u8]) -> Finished {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

pub struct Process {
    child: Child,
    log: tempfile::NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let output = || File::options().append(true).open(log.path()).unwrap();
        Self { child: command.stdout(output()).stderr(output()).spawn().unwrap(), log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, name: &str) {
        run(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())])).ok();
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }

    pub fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.wait()
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process end", || self.child.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "--- the end of a process's log\n{}",
                &log[log.floor_char_boundary(log.len().saturating_sub(3000))..]
            );
        }
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    pub fn problem(&self, status: u16, words: &str) -> Value {
        assert_eq!((self.status, self.header("content-type")), (status, "application/problem+json"), "{}", self.text);
        let problem: Value = serde_json::from_str(&self.text).unwrap();
        assert!(problem["detail"].as_str().unwrap().contains(words), "{problem} lacks {words:?}");
        problem
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        self.json()["events"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn ids(&self) -> Vec<String> {
        self.events().iter().map(|event| event["id"].as_str().unwrap().into()).collect()
    }
}

#[derive(Clone)]
pub struct Api {
    pub url: String,
    http: reqwest::Client,
    patient: bool,
    token: Option<String>,
}

impl Api {
    pub fn new(port: u16) -> Self {
        Self::at("127.0.0.1", port)
    }

    pub fn at(host: &str, port: u16) -> Self {
        Self {
            url: format!("http://{host}:{port}"),
            http: reqwest::Client::builder().no_proxy().build().unwrap(),
            patient: false,
            token: None,
        }
    }

    /// Its `get` and `post` try again after a 503, which a cluster gives whenever one node stalls for a second.
    pub fn patient(&self) -> Self {
        Self { patient: true, ..self.clone() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.into()), ..self.clone() }
    }

    fn attempt(&self, ask: impl Fn() -> Reply) -> Reply {
        eventually("an answer but 503", || Some(ask()).filter(|reply| !self.patient || reply.status != 503))
    }

    /// Every answer must be a 503, but a stall may change its reason. Returns how many it took.
    #[track_caller]
    pub fn wait_for_refusal(&self, path: &str, words: &str) -> u32 {
        let mut tries = 0;
        eventually(words, || {
            tries += 1;
            self.get(path).problem(503, "")["detail"].as_str().unwrap().contains(words).then_some(tries)
        })
    }

    /// The status is 0 if nothing answers.
    pub fn request(&self, method: Method, path: &str, adjust: impl FnOnce(RequestBuilder) -> RequestBuilder) -> Reply {
        block_on(async {
            let request = self.http.request(method, format!("{}{path}", self.url));
            match adjust(self.token.iter().fold(request, RequestBuilder::bearer_auth)).send().await {
                Ok(reply) => Reply {
                    status: reply.status().as_u16(),
                    headers: reply.headers().clone(),
                    text: reply.text().await.unwrap_or_else(|error| format!("it broke off: {error}")),
                },
                Err(error) => Reply { status: 0, headers: HeaderMap::new(), text: error.to_string() },
            }
        })
    }

    pub fn get(&self, path: &str) -> Reply {
        self.attempt(|| self.request(Method::GET, path, |request| request))
    }

    pub fn post(&self, path: &str, body: impl ToString) -> Reply {
        self.attempt(|| self.request(Method::POST, path, |request| request.body(body.to_string())))
    }

    pub fn put(&self, path: &str, body: impl ToString) -> Reply {
        self.attempt(|| self.request(Method::PUT, path, |request| request.body(body.to_string())))
    }

    pub fn delete(&self, path: &str) -> Reply {
        self.request(Method::DELETE, path, |request| request)
    }

    #[track_caller]
    pub fn fence(&self, name: &str, settings: Value) {
        self.put(&format!("/v1/fences/{name}"), settings).json();
    }

    /// Follows the cursor to the end.
    #[track_caller]
    pub fn each_event(&self, mut parameters: Value, mut take: impl FnMut(Value)) {
        loop {
            let mut page = self.post("/v1/events", &parameters).json();
            page["events"].as_array_mut().unwrap().drain(..).for_each(&mut take);
            parameters["cursor"] = page["next"].take();
            if parameters["cursor"].is_null() {
                return;
            }
        }
    }

    #[track_caller]
    pub fn all_events(&self, parameters: Value) -> Vec<Value> {
        let mut events = Vec::new();
        self.each_event(parameters, |event| events.push(event));
        events
    }

    #[track_caller]
    pub fn erase(&self, object: &str) {
        let reply = self.request(Method::DELETE, &format!("/v1/objects/{object}"), |request| request);
        assert_eq!(reply.status, 204, "{}", reply.text);
    }

    /// Returns the token.
    #[track_caller]
    pub fn write(&self, events: &[Value]) -> String {
        let receipt = self.post("/v1/write", json!(events)).json();
        assert_eq!(receipt["accepted"], events.len());
        receipt["token"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        eventually("a ready server", || (self.get("/readyz").status == 200).then_some(()));
    }

    /// Events, repeats and rejections, once all that is in the log has been applied.
    #[track_caller]
    pub fn counts(&self) -> [u64; 3] {
        self.get("/v1/events?limit=1&consistency=strong&timeout=60s").json();
        let is_whole = |status: &Value| !status["problem"].to_string().contains("are missing");
        let status = eventually("every tablet", || Some(self.get("/v1/status").json()).filter(is_whole));
        ["events", "repeats", "rejected"].map(|name| status[name].as_u64().unwrap())
    }

    /// The sum of the series that start with `name` and have `label` in them.
    pub fn metric(&self, name: &str, label: &str) -> f64 {
        let text =
            Some(self.get("/metrics")).filter(|reply| reply.status == 200).map_or(String::new(), |reply| reply.text);
        let series = text.lines().filter(|line| line.starts_with(name) && line.contains(label));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}

/// A path of the OpenAPI document, for the car 1, the fence 1 and the tile of the whole world.
pub fn filled_in(path: &str) -> String {
    let named = [("{kind}", "car"), ("{collection}", "latest.car"), ("{z}/{x}/{y}", "0/0/0")];
    let numbered = ["{id}", "{name}", "{feature}"].map(|name| (name, "1"));
    named.into_iter().chain(numbered).fold(path.into(), |path, (name, value)| path.replace(name, value))
}

pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// A tablet's files with this extension, oldest first.
pub fn tablet_files(data: &Path, shard: u32, extension: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(data.join(format!("tablet-{shard:03}"))).unwrap().map(|file| file.unwrap().path());
    let mut files: Vec<_> = files.filter(|path| path.extension().is_some_and(|found| found == extension)).collect();
    files.sort();
    files
}

pub fn event(kind: &str, id: &str, (lat, lon): (f64, f64), ts: impl Into<Value>) -> Value {
    json!({ "kind": kind, "id": id, "lat": lat, "lon": lon, "ts": ts.into() })
}

/// `hexwake dev` on a directory of its own.
pub struct Dev {
    pub process: Process,
    pub api: Api,
    pub dir: TempDir,
}

impl Dev {
    pub fn start(options: &str) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), options)
    }

    pub fn start_in(dir: TempDir, options: &str) -> Self {
        let port = free_ports();
        let process = Process::start(
            hexwake(&format!("dev --listen 127.0.0.1:{port} {options} --data data")).current_dir(dir.path()),
        );
        let dev = Self { process, api: Api::new(port), dir };
        dev.api.wait_until_ready();
        dev
    }

    pub fn crash_and_restart(mut self, options: &str) -> Self {
        self.process.kill();
        Self::start_in(self.dir, options)
    }

    pub fn brokers(&self) -> String {
        self.api.get("/v1/status").json()["brokers"].as_str().unwrap().into()
    }

    /// A client command that talks to this server, in its directory.
    pub fn command(&self, words: &str) -> Command {
        let mut command = hexwake(words);
        command.env("HEXWAKE_URL", &self.api.url).current_dir(self.dir.path());
        command
    }
}

/// A producer that knows nothing of Hexwake.
pub fn plain_producer(brokers: &str, properties: &[(&str, &str)]) -> FutureProducer {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("linger.ms", "0").set("acks", "all");
    config.extend(properties.iter().map(|(key, value)| (key.to_string(), value.to_string())));
    config.create().unwrap()
}

/// Returns once the broker has acknowledged it.
pub fn produce(producer: &FutureProducer, topic: &str, partition: i32, value: impl ToString) {
    send(producer, FutureRecord::to(topic).partition(partition).payload(value.to_string().as_bytes()));
}

pub fn send(producer: &FutureProducer, record: FutureRecord<'_, str, [u8]>) {
    block_on(producer.send(record, Duration::from_secs(30))).map_err(|(error, _)| error).unwrap();
}

/// Writes a self-signed certificate for 127.0.0.1, and its key.
pub fn make_certificate(cert: &str, key: &str) {
    let words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1";
    run(Command::new("openssl").args(words.split(' ')).args(["-out", cert, "-keyout", key])).ok();
}
