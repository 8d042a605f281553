//! Answers a registry's demand for a login.
//!
//! The OCI client looks for a challenge only at `/v2/`. Some registries answer 200 there, and
//! challenge only for a repository.

use anyhow::{Context, Result};
use http::header::WWW_AUTHENTICATE;
use http_auth::{ChallengeParser, ChallengeRef};
use oci_client::errors::OciDistributionError as Failure;
use oci_client::secrets::RegistryAuth;
use oci_client::token_cache::RegistryTokenType as Token;
use reqwest::{Client, Response};

const MAX_TOKEN_BYTES: usize = 1 << 20;

/// What to send after `refusal`, or `None` if it holds no challenge that `auth` can answer.
pub async fn answer(
    client: &Client,
    refusal: &Response,
    auth: &RegistryAuth,
    scope: &str,
) -> Result<Option<Token>> {
    let challenges: Vec<_> = (refusal.headers().get_all(WWW_AUTHENTICATE).iter())
        .filter_map(|header| header.to_str().ok())
        .flat_map(|header| ChallengeParser::new(header).map_while(Result::ok))
        .collect();
    let of_scheme = |scheme: &str| {
        (challenges.iter()).find(|challenge| challenge.scheme.eq_ignore_ascii_case(scheme))
    };
    Ok(match (of_scheme("Bearer"), of_scheme("Basic"), auth) {
        (Some(bearer), ..) => Some(ask_for_token(client, bearer, auth, scope).await?),
        (None, Some(_), RegistryAuth::Basic(user, password)) => {
            Some(Token::Basic(user.clone(), password.clone()))
        }
        _ => None,
    })
}

async fn ask_for_token(
    client: &Client,
    challenge: &ChallengeRef<'_>,
    auth: &RegistryAuth,
    scope: &str,
) -> Result<Token> {
    let parameter = |wanted: &str| {
        let mut all = challenge.params.iter();
        let found = all.find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        found.map(|(_, value)| value.to_unescaped())
    };
    let realm = parameter("realm").context("the registry's challenge names no realm")?;
    let mut request = client.get(realm).query(&[("scope", scope)]);
    if let Some(service) = parameter("service") {
        request = request.query(&[("service", service)]);
    }
    if let RegistryAuth::Basic(user, password) = auth {
        request = request.basic_auth(user, Some(password));
    }
    let mut response = request.send().await.map_err(Failure::from)?;
    if !response.status().is_success() {
        let cause = format!("the token service answered {}", response.status());
        return Err(Failure::AuthenticationFailure(cause).into());
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(Failure::from)? {
        body.extend_from_slice(&chunk);
        anyhow::ensure!(
            body.len() <= MAX_TOKEN_BYTES,
            "the token service's answer is larger than 1 MiB"
        );
    }
    let token = serde_json::from_slice(&body).context("the token service gave no token")?;
    Ok(Token::Bearer(token))
}
