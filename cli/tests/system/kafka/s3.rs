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

/// It passes requests on to `to`, but has no call that deletes in bulk, and is slow to take the first upload. Returns its URL.
pub fn slow_and_plain_proxy(to: &str) -> String {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};
    let (listener, to) = (TcpListener::bind("127.0.0.1:0").unwrap(), to.trim_start_matches("http://").to_owned());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let mut server = TcpStream::connect(&to).unwrap();
            let mut back = (server.try_clone().unwrap(), client.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut back.0, &mut back.1));
            std::thread::spawn(move || {
                static UPLOADED: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
                let mut buffer = [0; 1 << 16];
                while let Ok(count @ 1..) = client.read(&mut buffer) {
                    if buffer.starts_with(b"POST ") {
                        return client.write_all(b"HTTP/1.1 501 -\r\ncontent-length: 0\r\n\r\n");
                    }
                    if buffer.starts_with(b"PUT ") && !UPLOADED.load(std::sync::atomic::Ordering::SeqCst) {
                        std::thread::sleep(std::time::Duration::from_secs(33));
                        // A client that has given up has closed its end.
                        client.set_nonblocking(true)?;
                        if matches!(client.peek(&mut [0]), Ok(0)) {
                            break;
                        }
                        client.set_nonblocking(false)?;
                        UPLOADED.store(true, std::sync::atomic::Ordering::SeqCst);
                    }
                    server.write_all(&buffer[..count])?;
                }
                Ok(())
            });
        }
    });
    url
}
