//! The check of a driver that exports `validate`.

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::claims::malformed;
use super::report::{Check, Report};
use super::{DescribedGuest, Subject};
use crate::model::ConfigSource;
use crate::model::text::clipped;

const VALIDATE: Check = Check {
    name: "validate",
    advice: "Have validate return an error for bad parameters, and accept all that prepare accepts.",
};

/// Later checks require `prepare` to accept `claim_config`, so the two agree if all of them pass.
pub async fn check(
    subject: &Subject,
    loaded: &DescribedGuest,
    claim_config: Option<&Value>,
    report: &mut Report,
) {
    if loaded.compiled.can_validate() {
        report
            .run(&VALIDATE, validate(subject, loaded, claim_config))
            .await;
    }
}

async fn validate(
    subject: &Subject,
    loaded: &DescribedGuest,
    claim_config: Option<&Value>,
) -> Result<String> {
    let runner = (subject.sandbox).runner(&subject.module.origin, *subject.sandbox.limits());
    let settings = loaded.entry.settings.as_json();
    let judge = async |parameters: &Value| {
        let turn = runner.turn().await?;
        let verdict = (loaded.compiled).validate(turn, settings, ConfigSource::Claim, parameters);
        (verdict.await).with_context(|| {
            format!(
                "with the parameters {}",
                clipped(&parameters.to_string(), 80)
            )
        })
    };
    if let Some(parameters) = claim_config
        && let Err(rejection) = judge(parameters).await?
    {
        let field = rejection.field.as_ref().map(|field| format!("{field}: "));
        bail!(
            "it rejects the --claim-config that prepare is given: {}{rejection}",
            field.unwrap_or_default()
        );
    }
    let (samples, mut rejected) = (malformed(claim_config), 0);
    for parameters in &samples {
        rejected += usize::from(judge(parameters).await?.is_err());
    }
    Ok(format!(
        "no crash on {} malformed parameters, of which it rejects {rejected}",
        samples.len()
    ))
}
