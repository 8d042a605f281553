//! Credentials from a Docker `config.json`, which is also the form of an image pull Secret.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use oci_client::Reference;
use oci_client::secrets::RegistryAuth;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::keyring::matching;
use crate::model::text::quoted;

const MAX_FILE_BYTES: u64 = 1 << 20;
const HELPER_TIME: Duration = Duration::from_secs(30);
/// The name under which Docker files the login to its own registry.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: BTreeMap<String, Entry>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: String,
    username: String,
    password: String,
    registrytoken: String,
}

/// One way to log in.
#[derive(Debug, PartialEq)]
pub struct Login {
    /// The file's key for it, for messages.
    pub key: String,
    pub auth: RegistryAuth,
}

/// The logins for the reference's repository, the most specific first. They come from `file`, or
/// else from Docker's own file if there is one.
pub async fn find(file: Option<&Path>, reference: &Reference) -> Result<Vec<Login>> {
    let Some(path) = file.map(Path::to_owned).or_else(default_file) else {
        return Ok(Vec::new());
    };
    let logins = match read_small(&path).await {
        Ok(bytes) => logins_in(&bytes, reference.registry(), reference.repository()).await,
        Err(error) if file.is_none() && error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error.into()),
    };
    logins.with_context(|| format!("cannot use the credentials in {}", path.display()))
}

/// Reads a file of credentials or certificates.
pub async fn read_small(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = tokio::fs::File::open(path).await?;
    let size = file
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)
        .await?;
    if size as u64 > MAX_FILE_BYTES {
        return Err(std::io::Error::other("it is larger than 1 MiB"));
    }
    Ok(bytes)
}

fn default_file() -> Option<PathBuf> {
    let dir = std::env::var_os("DOCKER_CONFIG").map(PathBuf::from);
    let dir = dir.or_else(|| Some(std::env::home_dir()?.join(".docker")))?;
    Some(dir.join("config.json"))
}

async fn logins_in(file: &[u8], registry: &str, repository: &str) -> Result<Vec<Login>> {
    let file = file.strip_prefix(b"\xef\xbb\xbf").unwrap_or(file);
    // The parser's own message may quote a password.
    let config: DockerConfig = serde_json::from_slice(file).map_err(|error| {
        anyhow!(
            "line {} does not fit the form {{\"auths\": {{\"HOST\": {{\"auth\": \"...\"}}}}}}",
            error.line()
        )
    })?;
    let mut found = Vec::new();
    if let Some((key, helper)) = matching(&config.cred_helpers, registry, repository).first() {
        found.push((*key, ask_helper(helper, registry).await?));
    } else {
        for (key, entry) in matching(&config.auths, registry, repository) {
            found.push((key, entry.auth(key, registry, &config.creds_store).await?));
        }
    }
    found.retain(|(_, auth)| *auth != RegistryAuth::Anonymous);
    let login = |(key, auth): (&str, _)| Login {
        key: key.into(),
        auth,
    };
    Ok(found.into_iter().map(login).collect())
}

impl Entry {
    async fn auth(&self, key: &str, registry: &str, store: &str) -> Result<RegistryAuth> {
        Ok(if !self.registrytoken.is_empty() {
            RegistryAuth::Bearer(self.registrytoken.trim().into())
        } else if !self.auth.is_empty() {
            decode(&self.auth).with_context(|| {
                format!("`auth` of {} is not USER:PASSWORD in base64", quoted(key))
            })?
        } else if !self.username.is_empty() {
            RegistryAuth::Basic(self.username.clone(), self.password.clone())
        } else if !store.is_empty() {
            // A login that went to the store leaves an empty entry behind.
            ask_helper(store, registry).await?
        } else {
            RegistryAuth::Anonymous
        })
    }
}

fn decode(auth: &str) -> Option<RegistryAuth> {
    // The kubelet takes it with or without padding, and wrapped as `base64` wraps long lines.
    let bare = auth.replace(['=', '\n', '\r', ' '], "");
    let pair = String::from_utf8(BASE64_STANDARD_NO_PAD.decode(bare).ok()?).ok()?;
    let (user, password) = pair.split_once(':')?;
    Some(RegistryAuth::Basic(user.into(), password.into()))
}

async fn ask_helper(name: &str, registry: &str) -> Result<RegistryAuth> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        username: String,
        secret: String,
    }

    ensure!(!name.contains('/'), "{} is not a helper", quoted(name));
    let program = format!("docker-credential-{name}");
    let server = match registry {
        "docker.io" => DOCKER_HUB,
        other => other,
    };
    let ask = async {
        let mut child = tokio::process::Command::new(&program)
            .arg("get")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            stdin.write_all(server.as_bytes()).await?;
        }
        let output = tokio::time::timeout(HELPER_TIME, child.wait_with_output()).await??;
        // The helpers' protocol has this fixed text for "no login", and no exit code.
        if output.stdout.starts_with(b"credentials not found") {
            return Ok(RegistryAuth::Anonymous);
        }
        ensure!(output.status.success(), "it ended with {}", output.status);
        let answer: Answer = serde_json::from_slice(&output.stdout)
            .map_err(|_| anyhow!("its answer has no Username and Secret"))?;
        Ok(RegistryAuth::Basic(answer.username, answer.secret))
    };
    ask.await
        .with_context(|| format!("cannot ask {}", quoted(&program)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_login_goes_to_its_own_registry_only() {
        let file = br#"{"auths": {
            "https://index.docker.io/v1/": {"auth": "aHViOmE6Yg=="},
            "example.org": {"auth": "aHViOm\nE6Yg"},
            "example.com": {},
            "example.com:5000": {"username": "u", "password": "p"}}}"#;
        let basic = |user: &str, password: &str| RegistryAuth::Basic(user.into(), password.into());
        for (registry, expected) in [
            ("docker.io", vec![basic("hub", "a:b")]),
            ("example.org", vec![basic("hub", "a:b")]),
            ("example.com:5000", vec![basic("u", "p")]),
            ("example.com", vec![]),
        ] {
            let logins = logins_in(file, registry, "a/b").await.unwrap();
            let found: Vec<_> = logins.into_iter().map(|login| login.auth).collect();
            assert_eq!(found, expected);
        }
    }

    #[tokio::test]
    async fn a_malformed_file_is_not_quoted() {
        let file = br#"{"auths": {"example.com": "hunter2"}}"#;
        let error = logins_in(file, "example.com", "a").await.unwrap_err();
        assert!(!format!("{error:#}").contains("hunter2"));
    }
}
