//! Programs that the container runtime runs on the node, under the `hooks` grant.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::files::Files;
use super::mounts::containers_can_write;
use super::paths::{PathSet, split_path};
use super::{Additions, Call, Capability, Grants};
use crate::guest::runtime::bindings::{device_types as wit, types};
use crate::model::text::quoted;
use crate::model::{Edits, Hook};

const STAGES: [&str; 6] = [
    "prestart",
    "createRuntime",
    "createContainer",
    "startContainer",
    "poststart",
    "poststop",
];

/// A program that the runtime may run, with exactly these arguments and this environment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HookGrant {
    pub path: String,
    #[serde(default)]
    pub args: Vec<String>,
    /// A hook runs as root, and a variable such as `LD_PRELOAD` decides what it runs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Hooks(Vec<HookGrant>);

impl Capability for Hooks {
    fn read_request(answer: &types::Grants, asked: &mut Grants) {
        let grant = |hook: &types::HookGrant| HookGrant {
            path: hook.path.clone(),
            args: hook.args.clone(),
            env: BTreeMap::new(),
        };
        // Those with an environment came in the description's `extra`.
        asked.hooks.extend(answer.hooks.iter().map(grant));
    }

    fn remove_granted(asked: &mut Grants, granted: &Grants) {
        asked.hooks.retain(|hook| !granted.hooks.contains(hook));
    }

    fn new(grants: &Grants) -> Result<Self> {
        PathSet::parse("hooks", grants.hooks.iter().map(|hook| &hook.path))?;
        Ok(Self(grants.hooks.clone()))
    }

    fn accept_edits(
        &self,
        answer: &wit::Edits,
        more: &Additions,
        edits: &mut Edits,
        call: &Call,
    ) -> Result<()> {
        for (position, hook) in (0..).zip(&answer.hooks) {
            let env = more.hook_envs.get(&position).map_or(&[][..], Vec::as_slice);
            let about = || format!("the hook {}", quoted(&hook.path));
            edits
                .hooks
                .push(self.accept(hook, env, call).with_context(about)?);
        }
        Ok(())
    }
}

impl Hooks {
    fn accept(&self, hook: &wit::Hook, env: &[(String, String)], call: &Call) -> Result<Hook> {
        super::env::check_variables(env)?;
        let env: BTreeMap<_, _> = env.iter().cloned().collect();
        let wit::Hook { stage, path, args } = hook.clone();
        let names_it =
            |grant: &HookGrant| grant.path == path && grant.args == args && grant.env == env;
        ensure!(
            self.0.iter().any(names_it),
            "no `hooks` grant names it with exactly these arguments and this `env`"
        );
        ensure!(
            STAGES.contains(&stage.as_str()),
            "its stage {} is none of {}",
            quoted(&stage),
            STAGES.join(", ")
        );
        ensure!(
            !args.iter().any(|arg| arg.contains('\0')),
            "an argument holds a NUL"
        );
        // The program need not be visible under the host root. As far as it is, links are followed.
        for program in [split_path(&path), Files::new(call)?.walk(&path, true)?.path] {
            let guests_can_write = call.environment.any_driver(|grants| {
                grants.files.may_write(&program) || grants.setup.files.may_write(&program)
            });
            ensure!(
                !guests_can_write && !containers_can_write(&program, call),
                "a `write` grant or a writable mount covers it, so it could be replaced"
            );
        }
        call.mark_used(|grants| grants.hooks.retain(|grant| !names_it(grant)));
        Ok(Hook {
            stage,
            path,
            args,
            env,
        })
    }
}
