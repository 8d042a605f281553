//! Environment variables in containers. They need no grant.

use anyhow::{Result, ensure};

use super::{Additions, Call, Capability};
use crate::guest::runtime::bindings::device_types as wit;
use crate::model::Edits;
use crate::model::shared::names::is_variable_name;
use crate::model::text::quoted;

#[derive(Default)]
pub struct Env;

impl Capability for Env {
    fn accept_edits(
        &self,
        answer: &wit::Edits,
        _: &Additions,
        edits: &mut Edits,
        _: &Call,
    ) -> Result<()> {
        check_variables(&answer.env)?;
        edits.env.clone_from(&answer.env);
        Ok(())
    }
}

pub(super) fn check_variables(variables: &[(String, String)]) -> Result<()> {
    for (name, value) in variables {
        ensure!(
            is_variable_name(name),
            "{} is not a valid name for an environment variable; use printable ASCII without =",
            quoted(name)
        );
        ensure!(
            !value.contains('\0'),
            "the value of {} holds a NUL",
            quoted(name)
        );
    }
    Ok(())
}
