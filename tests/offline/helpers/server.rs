//! A helper on a socket in a made-up node, which answers each method in its own way.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

/// It serves until the test program ends.
#[derive(Default)]
pub struct TestHelper {
    connections: AtomicUsize,
    methods: Mutex<Vec<String>>,
}

impl TestHelper {
    pub fn start(root: &Path, socket: &str) -> Arc<Self> {
        let path = root.join(&socket[1..]);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let (listener, helper) = (UnixListener::bind(path).unwrap(), Arc::<Self>::default());
        let serving = helper.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                serving.connections.fetch_add(1, Ordering::SeqCst);
                let serving = serving.clone();
                std::thread::spawn(move || serving.serve(&stream));
            }
        });
        helper
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    /// The methods that were called, in order.
    pub fn methods(&self) -> Vec<String> {
        self.methods.lock().unwrap().clone()
    }

    fn serve(&self, mut stream: &UnixStream) -> Option<()> {
        let mut reader = BufReader::new(stream);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let method = head
            .first()?
            .strip_prefix("POST /")?
            .strip_suffix(" HTTP/1.1")?;
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("Content-Length: "))?;
        let mut request = String::new();
        reader
            .take(length.parse().ok()?)
            .read_to_string(&mut request)
            .ok()?;
        self.methods.lock().unwrap().push(method.into());

        let answer = match method {
            "empty" => "HTTP/1.1 204 No Content\r\n\r\n".into(),
            "busy" => "HTTP/1.0 409 Conflict\r\n\r\n{\"error\": \"in use\\n\\u001b[0m\"}".into(),
            "moved" => "HTTP/1.1 307 Moved\r\nLocation: /set\r\nContent-Length: 0\r\n\r\n".into(),
            "prose" => "HTTP/1.0 200 OK\r\n\r\nfine".into(),
            "cut" => "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n12".into(),
            "garbage" => "hello\n".into(),
            "huge" => format!("HTTP/1.0 200 OK\r\n\r\n\"{}\"", "x".repeat(3 << 20)),
            // The read ends when the host hangs up.
            "silent" => return stream.read(&mut [0]).ok().map(drop),
            _ => format!("HTTP/1.0 200 OK\r\n\r\n{{\"{method}\": {request}}}"),
        };
        stream.write_all(answer.as_bytes()).ok()
    }
}
