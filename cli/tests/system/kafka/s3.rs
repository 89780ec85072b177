//! A real S3 server.

use std::path::Path;
use std::process::Command;

use crate::harness::*;

pub type Environment = Vec<(&'static str, String)>;

/// SeaweedFS, with one bucket. Returns the variables that lead to it.
pub fn start_s3(dir: &Path) -> (Process, Environment) {
    start_s3_on(Command::new("weed"), "127.0.0.1", dir)
}

pub fn start_s3_on(mut weed: Command, ip: &str, dir: &Path) -> (Process, Environment) {
    let ports = [(); 4].map(|()| free_ports());
    weed.args([
        "server",
        "-s3",
        &format!("-ip={ip}"),
        &format!("-ip.bind={ip}"),
        "-master.volumeSizeLimitMB=64",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
    ]);
    for (part, port) in ["master", "volume", "filer", "s3"].into_iter().zip(ports) {
        weed.args([format!("-{part}.port={port}"), format!("-{part}.port.grpc={}", port + 1)]);
    }
    let keys = [("AWS_ACCESS_KEY_ID", "test".to_owned()), ("AWS_SECRET_ACCESS_KEY", "not-a-secret".into())];
    let (process, endpoint) =
        (Process::start(weed.arg("-dir=.").current_dir(dir).envs(keys.clone())), format!("http://{ip}:{}", ports[3]));
    let mut create = Command::new("curl");
    create.args([
        "-fsS",
        "--noproxy",
        "*",
        "-XPUT",
        "--aws-sigv4",
        "aws:amz:us-east-1:s3",
        "-u",
        "test:not-a-secret",
        &format!("{endpoint}/bucket"),
    ]);
    eventually("a bucket", || (run(&mut create).code == 0).then_some(()));
    (process, [&keys[..], &[("AWS_ENDPOINT", endpoint), ("AWS_ALLOW_HTTP", "true".into())]].concat())
}
