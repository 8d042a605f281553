//! Raw bindings, so that nothing stands between this guest and the host.
//!
//! It declares the few WASI functions that it calls, and so needs no WASI target to build.

wit_bindgen::generate!({
    path: "../../../wit",
    inline: "
        package wasdra:misbehave;

        world misbehave {
            include wasdra:guest/driver@1.0.0;
            import wasi:cli/environment@0.2.0;
            import wasi:cli/stderr@0.2.0;
            import wasi:clocks/monotonic-clock@0.2.0;
            import wasi:filesystem/preopens@0.2.0;
            import wasi:random/random@0.2.0;
        }

        package wasi:io@0.2.0 {
            interface error { resource error; }
            interface poll { resource pollable { block: func(); } }
            interface streams {
                use error.{error};
                variant stream-error { last-operation-failed(error), closed }
                resource output-stream {
                    blocking-write-and-flush: func(contents: list<u8>) -> result<_, stream-error>;
                }
            }
        }
        package wasi:cli@0.2.0 {
            interface environment { get-environment: func() -> list<tuple<string, string>>; }
            interface stderr {
                use wasi:io/streams@0.2.0.{output-stream};
                get-stderr: func() -> output-stream;
            }
        }
        package wasi:clocks@0.2.0 {
            interface monotonic-clock {
                use wasi:io/poll@0.2.0.{pollable};
                subscribe-duration: func(when: u64) -> pollable;
            }
        }
        package wasi:filesystem@0.2.0 {
            interface types { resource descriptor; }
            interface preopens {
                use types.{descriptor};
                get-directories: func() -> list<tuple<descriptor, string>>;
            }
        }
        package wasi:random@0.2.0 {
            interface random { get-random-u64: func() -> u64; }
        }
    ",
    generate_all,
});

pub use exports::wasdra::guest::{devices, identity};
pub use wasdra::guest::{device_types, ledger, log, node, types};
