//! The port of a host that runs with `--listen`.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::host::{Host, PATIENCE, wait_for, wait_until};

pub struct Port(pub String);

impl Port {
    pub fn of(host: &Host) -> Self {
        wait_for("the port in the log", || {
            let log = host.log();
            let (_, rest) = log.split_once("probes and metrics are at http://")?;
            Some(Self(rest.split_once('/')?.0.to_owned()))
        })
    }

    /// The status code and the body.
    pub fn ask(&self, method: &str, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(&self.0).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let request = format!("{method} {path} HTTP/1.1\r\nHost: test\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (
            head.split(' ').nth(1).unwrap().parse().unwrap(),
            body.to_owned(),
        )
    }

    pub fn wait_ready(&self) {
        wait_until("/readyz passes", || self.ask("GET", "/readyz").0 == 200);
    }

    /// The sum of a metric's samples that have all of `labels`.
    pub fn sum(&self, name: &str, labels: &[&str]) -> f64 {
        let (_, text) = self.ask("GET", "/metrics");
        (text.lines())
            .filter(|line| line.split(['{', ' ']).next() == Some(name))
            .filter(|line| labels.iter().all(|label| line.contains(label)))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }
}
