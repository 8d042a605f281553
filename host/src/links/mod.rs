//! Lends the node's network links to pods, and takes them back.
//!
//! That needs the node's network namespace and wide privileges. So the work is done either in this
//! process, or in a `wasdra link-mover` that runs no guest and is asked over a socket.

mod kernel;
mod lender;
mod loans;
mod netlink;
mod network;
mod obstacles;
mod socket;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use self::socket::{loans_beside, serve};

use self::lender::Lender;
use self::loans::Loans;
use crate::model::{ClaimTag, Link, OriginalLink};

/// A pod's sandbox, as the container runtime names it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PodSandbox {
    pub id: String,
    /// `namespace/name`, for messages.
    pub name: String,
    /// The file of its network namespace.
    pub network: PathBuf,
}

/// One claim's link in one pod.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Loan {
    pub claim: ClaimTag,
    pub link: Link,
    pub original: OriginalLink,
    pub pod: PodSandbox,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Request {
    Inspect(Vec<String>),
    Lend(Box<Loan>),
    TakeBack {
        claim: ClaimTag,
        original: Box<OriginalLink>,
        sandbox: Option<String>,
    },
    Sweep,
}

/// Moves links. Every method blocks, and may be called again with the same arguments.
#[derive(Debug)]
pub struct LinkMover(Place);

#[derive(Debug)]
enum Place {
    Here(Lender),
    Socket(PathBuf),
}

impl LinkMover {
    /// Works in this process, and keeps what it has lent in `folder`.
    pub fn here(folder: PathBuf) -> Self {
        Self(Place::Here(Lender::new(Loans::mounting(folder))))
    }

    /// Asks the `wasdra link-mover` at `socket`.
    pub fn at(socket: PathBuf) -> Self {
        Self(Place::Socket(socket))
    }

    /// For each name, the link as it is now, or why it cannot be lent.
    pub fn inspect(&self, names: Vec<String>) -> Result<Vec<Result<OriginalLink, String>>> {
        let count = names.len();
        let found: Vec<_> = self.ask(Request::Inspect(names))?;
        ensure!(
            found.len() == count,
            "the link mover left links out of its answer"
        );
        Ok(found)
    }

    /// Moves the link into the pod and sets it up. Gives `false` if the pod's network is gone.
    pub fn lend(&self, loan: Loan) -> Result<bool> {
        self.ask(Request::Lend(loan.into()))
    }

    /// Puts the claim's link back as it was. With a `sandbox`, it is taken only from that one.
    pub fn take_back(
        &self,
        claim: ClaimTag,
        original: OriginalLink,
        sandbox: Option<String>,
    ) -> Result<()> {
        let original = original.into();
        self.ask(Request::TakeBack {
            claim,
            original,
            sandbox,
        })
    }

    /// Takes back the links of the pods that have ended.
    pub fn sweep(&self) -> Result<()> {
        self.ask(Request::Sweep)
    }

    fn ask<T: serde::de::DeserializeOwned>(&self, request: Request) -> Result<T> {
        let answer = match &self.0 {
            Place::Here(lender) => lender.answer(request)?,
            Place::Socket(path) => socket::ask(path, &request)?,
        };
        Ok(serde_json::from_value(answer)?)
    }
}
