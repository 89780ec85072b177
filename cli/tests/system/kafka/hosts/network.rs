//! Hosts in network namespaces. The test's own namespace routes between them, and is where links fail.

use std::ffi::OsStr;
use std::process::Command;

use crate::harness::*;

pub const DELAYS_MS: [u32; 3] = [25, 100, 400];
const INSIDE: &str = "HEXWAKE_TEST_IN_NAMESPACES";

/// Runs this test again in namespaces of its own, with which all that it starts ends. Returns true in that second run.
pub fn enter_namespaces() -> bool {
    if std::env::var_os(INSIDE).is_some() {
        return true;
    }
    let (thread, mut again) = (std::thread::current(), Command::new("unshare"));
    let test = thread.name().filter(|name| name.contains("::")).expect("a test's thread has its name");
    again.args(["--net", "--mount-proc", "--pid", "--fork", "--kill-child"]).arg(std::env::current_exe().unwrap());
    again.args(["--ignored", "--nocapture", "--exact", test]).env(INSIDE, "yes");
    assert!(again.status().unwrap().success());
    false
}

fn shell(script: &str) {
    run(Command::new("sh").args(["-ec", script])).ok();
}

/// It may be there already.
fn add_rule(rule: &str) {
    shell(&format!("ip rule del {rule} 2>/dev/null || true; ip rule add {rule}"));
}

pub fn ip(host: usize) -> String {
    format!("10.7.{host}.2")
}

pub fn on(host: usize, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("ip");
    command.args(["netns", "exec", &format!("host{host}")]).arg(program);
    command
}

pub struct Network {
    _delay_lines: [Process; 3],
}

impl Network {
    pub fn new(hosts: usize) -> Self {
        shell(
            "mount -t tmpfs none /run; ip link set lo up; echo 1 >/proc/sys/net/ipv4/ip_forward
             for device in all default; do echo 0 >/proc/sys/net/ipv4/conf/$device/rp_filter; done",
        );
        for host in 0..hosts {
            shell(&format!(
                "ip netns add host{host}; ip link add to{host} up type veth peer name eth0 netns host{host}
                 ip address add 10.7.{host}.1/24 dev to{host}; ip -n host{host} address add {}/24 dev eth0
                 ip -n host{host} link set lo up; ip -n host{host} link set eth0 up
                 ip -n host{host} route add default via 10.7.{host}.1",
                ip(host)
            ));
        }
        let delay_line = |ms: u32| {
            let (device, script) = (format!("delay{ms}"), in_repository("cli/tests/delay.py"));
            shell(&format!(
                "ip tuntap add {device} mode tun; ip link set {device} up; ip route add default dev {device} table {ms}"
            ));
            Process::start(Command::new("python3").arg(script).args([device, ms.to_string()]))
        };
        Self { _delay_lines: DELAYS_MS.map(delay_line) }
    }

    /// The packets vanish, and neither side is told.
    pub fn cut(&self, from: usize, to: usize) {
        add_rule(&format!("preference 100 from {} to {} blackhole", ip(from), ip(to)));
    }

    /// Of all that the host sends to the others.
    pub fn delay(&self, host: usize, ms: u32) {
        add_rule(&format!("preference 200 iif to{host} table {ms}"));
    }

    pub fn heal(&self) {
        shell("for preference in 100 200; do while ip rule del preference $preference 2>/dev/null; do :; done; done");
    }
}
