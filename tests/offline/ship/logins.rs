//! Which login goes where, and how it gets there.

use std::fs;

use serde_json::{Value, json};
use wasdra::internal::model::Limits;
use wasdra::internal::oci::{self, RegistryArgs};

use super::gateway::{Challenges, Gateway, Scheme};
use super::registry::Registry;
use crate::support::host::block_on;

const MODULE: &[u8] = b"\0asm\x01\0\0\0";

/// A client of a gateway. Its keys are given by their paths alone.
struct Client<'a> {
    gateway: &'a Gateway,
    args: RegistryArgs,
    folder: tempfile::TempDir,
}

impl<'a> Client<'a> {
    fn of(gateway: &'a Gateway, logins: &[(&str, Value)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join(".dockerconfigjson");
        let auths: Value = (logins.iter())
            .map(|(path, login)| (format!("{}{path}", gateway.host), login.clone()))
            .collect();
        fs::write(&file, json!({"auths": auths}).to_string()).unwrap();
        let args = RegistryArgs {
            registry_config: Some(file),
            ..RegistryArgs::default()
        };
        Self {
            gateway,
            args,
            folder,
        }
    }

    fn push(&self, repository: &str) -> Result<(), String> {
        let reference = format!("{}/{repository}:1", self.gateway.host);
        let pushed = block_on(oci::push(&reference, &self.args, "a.wasm", MODULE.into()));
        pushed.map(drop).map_err(|error| format!("{error:#}"))
    }

    fn pull(&self, repository: &str) -> Result<(), String> {
        let reference = format!("{}/{repository}:1", self.gateway.host);
        let (cache, limits) = (Some(self.folder.path()), Limits::default());
        let pulled = block_on(oci::pull(&reference, &self.args, cache, &limits));
        assert_eq!(pulled.map_err(|error| format!("{error:#}"))?, MODULE);
        Ok(())
    }
}

fn login(team: &str) -> Value {
    json!({"username": team, "password": format!("{team}-password")})
}

#[track_caller]
fn assert_refused(result: Result<(), String>, words: &str) {
    let message = result.unwrap_err();
    assert!(message.contains(words), "no {words:?} in: {message}");
    assert!(!message.contains("-password"), "{message}");
}

#[test]
fn each_team_s_login_goes_only_to_its_own_repositories_however_the_registry_challenges() {
    let registry = Registry::open();
    for scheme in [Scheme::Basic, Scheme::Bearer] {
        for challenges in [Challenges::Everywhere, Challenges::OnlyForRepositories] {
            println!("{scheme:?}, {challenges:?}");
            let gateway = Gateway::before(&registry, scheme, challenges);
            let both = [("/blue", login("blue")), ("/v2/red/", login("red"))];
            let client = Client::of(&gateway, &both);
            for team in ["red", "blue"] {
                client.push(&format!("{team}/gpu")).unwrap();
                client.pull(&format!("{team}/gpu")).unwrap();
                assert_eq!(gateway.take_users(), [team]);
            }
            assert_refused(client.pull("green/gpu"), "no login matches");
            assert_refused(client.push("green/gpu"), "no login matches");
            assert_eq!(gateway.take_users(), [""; 0]);

            let wrong = json!({"username": "red", "password": "old-password"});
            let client = Client::of(&gateway, &[("/red", wrong)]);
            let named = format!("refused to the login for \"{}/red\"", gateway.host);
            assert_refused(client.pull("red/gpu"), &named);
        }
    }
}

#[test]
fn logins_are_tried_from_the_most_specific_until_one_works() {
    let registry = Registry::open();
    let gateway = Gateway::before(&registry, Scheme::Bearer, Challenges::Everywhere);
    let expired = json!({"username": "former", "password": "expired"});
    let logins = [
        ("", login("spare")),
        ("/red", login("red")),
        ("/red/gpu", expired),
    ];
    let client = Client::of(&gateway, &logins);
    client.push("red/gpu").unwrap();
    assert_eq!(gateway.take_users(), ["former", "red"]);
    client.pull("red/gpu").unwrap();
    assert_eq!(gateway.take_users(), ["former", "red"]);
}

#[test]
fn a_token_is_taken_from_the_file_or_asked_for_without_a_login() {
    let registry = Registry::open();
    for challenges in [Challenges::Everywhere, Challenges::OnlyForRepositories] {
        let gateway = Gateway::before(&registry, Scheme::Bearer, challenges);
        let with = |token: &str| Client::of(&gateway, &[("", json!({"registrytoken": token}))]);
        with("public-may-push").push("public/gpu").unwrap();
        with("public-may-pull").pull("public/gpu").unwrap();
        assert_refused(with("public-may-pull").push("public/gpu"), "is refused");
        Client::of(&gateway, &[]).pull("public/gpu").unwrap();
    }
}

#[test]
fn the_cache_stands_in_for_a_registry_that_fails_but_not_for_a_login_that_does() {
    let registry = Registry::open();
    let gateway = Gateway::before(&registry, Scheme::Bearer, Challenges::OnlyForRepositories);
    let client = Client::of(&gateway, &[("", login("red"))]);
    client.push("red/gpu").unwrap();
    client.pull("red/gpu").unwrap();

    gateway.answer("/v2/", 503, "");
    client.pull("red/gpu").unwrap();
    gateway.answer("/token", 403, "");
    assert_refused(client.pull("red/gpu"), "access is refused");
    gateway.answer("/token", 200, "<html>");
    assert_refused(client.pull("red/gpu"), "gave no token");
}
