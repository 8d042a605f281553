//! Calls to a helper, under the `helpers` grant: JSON over HTTP on a unix socket, by named method.

mod backend;
mod exchange;
mod import;
mod recording;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use wasmtime::component::{Component, HasSelf, Linker};

pub use backend::HelperSockets;
pub use recording::RECORDING_FILE;

use super::paths::{join_path, split_path};
use super::pattern::Pattern;
use super::{Capability, Grants};
use crate::guest::World;
use crate::guest::runtime::instance::InstanceState;
use crate::model::text::quoted;

mod bindings {
    wasmtime::component::bindgen!({ path: "wit/optional/helper.wit", world: "imports" });
}

const MAX_METHOD_BYTES: usize = 64;

/// The methods that may be called on one socket.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HelperGrant {
    pub socket: String,
    /// Methods that change nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<String>,
    /// Methods that count as changes to the node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
}

/// Which of a grant's two lists a method is in.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    Change,
}

#[derive(Default)]
pub struct Helpers(Vec<HelperGrant>);

impl Capability for Helpers {
    fn link(
        linker: &mut Linker<InstanceState>,
        world: World,
        _: &Component,
    ) -> wasmtime::Result<()> {
        match world {
            World::Driver => {
                bindings::wasdra::helper::calls::add_to_linker::<_, HasSelf<_>>(linker, |state| {
                    state
                })
            }
            World::Policy => Ok(()),
        }
    }

    // The lists must agree, or a guest could pass off a change as a read.
    fn remove_granted(asked: &mut Grants, granted: &Grants) {
        remove_methods(asked, |socket, method, asked| {
            access(&granted.helpers, socket, method) == Some(asked)
        });
    }

    fn new(grants: &Grants) -> Result<Self> {
        for grant in &grants.helpers {
            check_grant(grant, &grants.helpers)
                .with_context(|| format!("helpers: the socket {}", quoted(&grant.socket)))?;
        }
        Ok(Self(grants.helpers.clone()))
    }

    // Only the helper knows whether a method under `reads` really changes nothing.
    fn has_effects(grants: &Grants) -> bool {
        !grants.helpers.is_empty()
    }
}

/// How `grants` allow a method, if they do.
fn access(grants: &[HelperGrant], socket: &str, method: &str) -> Option<Access> {
    let on_socket = || grants.iter().filter(|grant| grant.socket == socket);
    let has = |methods: &[String]| methods.iter().any(|name| name == method);
    if on_socket().any(|grant| has(&grant.changes)) {
        return Some(Access::Change);
    }
    on_socket()
        .any(|grant| has(&grant.reads))
        .then_some(Access::Read)
}

/// Removes the methods that pass `test`, and then the sockets that have none left.
fn remove_methods(grants: &mut Grants, test: impl Fn(&str, &str, Access) -> bool) {
    grants.helpers.retain_mut(|grant| {
        let HelperGrant {
            socket,
            reads,
            changes,
        } = grant;
        reads.retain(|method| !test(socket, method, Access::Read));
        changes.retain(|method| !test(socket, method, Access::Change));
        !(reads.is_empty() && changes.is_empty())
    });
}

fn check_grant(grant: &HelperGrant, all: &[HelperGrant]) -> Result<()> {
    const MAX_METHODS: usize = 256;
    let HelperGrant {
        socket,
        reads,
        changes,
    } = grant;
    Pattern::parse(socket)?;
    ensure!(
        *socket == join_path(&split_path(socket)) && !socket.contains(['*', '?', '[']),
        "it must be one exact path, with no wildcard and no spare /"
    );
    let on_socket = all.iter().filter(|other| other.socket == *socket);
    let methods: usize = on_socket
        .map(|other| other.reads.len() + other.changes.len())
        .sum();
    ensure!(
        methods <= MAX_METHODS && !(reads.is_empty() && changes.is_empty()),
        "it must have 1 to {MAX_METHODS} methods under `reads` and `changes`"
    );
    for method in reads.iter().chain(changes) {
        ensure!(
            is_method_name(method),
            "the method {} must have at most {MAX_METHOD_BYTES} letters, digits, -, _ and ., and start with a letter",
            quoted(method)
        );
    }
    for method in reads {
        ensure!(
            access(all, socket, method) == Some(Access::Read),
            "the method {method} is under both `reads` and `changes`"
        );
    }
    Ok(())
}

/// Such a name is one whole segment of a URL's path, and needs no escaping there.
fn is_method_name(name: &str) -> bool {
    name.len() <= MAX_METHOD_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Why a call to a helper failed. The WIT explains the kinds.
#[derive(Debug, thiserror::Error)]
enum CallError {
    #[error("{0}")]
    Denied(String),
    #[error("no helper listens there: {0}")]
    Unavailable(String),
    #[error("it did not answer within {} ms", .0.as_millis())]
    Timeout(std::time::Duration),
    #[error("it answered {status}: {message}")]
    Refused { status: u16, message: String },
    #[error("{0:#}")]
    Other(#[from] anyhow::Error),
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::guest::grants_lacking;

    fn grants(helpers: Value) -> Grants {
        serde_json::from_value(json!({ "helpers": helpers })).unwrap()
    }

    #[test]
    fn a_method_is_granted_only_on_its_socket_and_in_its_list() {
        let granted =
            grants(json!([{"socket": "/a", "reads": ["list"], "changes": ["add", "drop"]}]));
        let asked = grants(json!([
            {"socket": "/a", "reads": ["list", "drop"], "changes": ["add", "wipe"]},
            {"socket": "/a/b", "reads": ["list"]},
        ]));
        let lacking = json!([
            {"socket": "/a", "reads": ["drop"], "changes": ["wipe"]},
            {"socket": "/a/b", "reads": ["list"]},
        ]);
        assert_eq!(grants_lacking(&asked, &granted), grants(lacking));
        assert!(grants_lacking(&granted, &granted).is_empty());
    }

    #[test]
    fn malformed_grants_are_refused() {
        assert!(
            Helpers::new(&grants(
                json!([{"socket": "/a", "reads": ["v1.List_all-2"]}])
            ))
            .is_ok()
        );
        for bad in [
            json!({"socket": "a", "reads": ["x"]}),
            json!({"socket": "/run/*", "reads": ["x"]}),
            json!({"socket": "/run/../a", "reads": ["x"]}),
            json!({"socket": "/run//a", "reads": ["x"]}),
            json!({"socket": "/a"}),
            json!({"socket": "/a", "reads": ["x/y"]}),
            json!({"socket": "/a", "reads": ["x?y"]}),
            json!({"socket": "/a", "changes": [".."]}),
            json!({"socket": "/a", "changes": ["x\r\ny"]}),
            json!({"socket": "/a", "reads": ["x"], "changes": ["x"]}),
        ] {
            assert!(Helpers::new(&grants(json!([bad]))).is_err(), "{bad}");
        }
    }
}
