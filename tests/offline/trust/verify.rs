//! `wasdra verify` on what real cosign writes.

use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};
use wasdra::internal::model::Digest;
use wasdra_harness::cosign::Cosign::{V2, V3};

use super::assert_says;
use super::signer::{Signer, altered, push};
use crate::ship::gateway::{Challenges, Gateway, Scheme};
use crate::ship::registry::Registry;
use crate::support::host::{fail, succeed, wasdra};

const MODULE: &[u8] = b"\0asm\x01\0\0\0";
const OTHER_KEY: &str = "made with another key";

fn verify(module: &str, keys: &[&str]) -> Command {
    let mut command = wasdra();
    command.env("DOCKER_CONFIG", "/nonexistent");
    command.args(["verify", module, "-o", "json"]);
    command.args(keys.iter().flat_map(|key| ["--key", key]));
    command
}

#[track_caller]
fn verified(module: &str, keys: &[&str]) -> Value {
    serde_json::from_str(&succeed(&mut verify(module, keys))).unwrap()
}

/// The tag under which cosign lists the signatures of a pinned reference.
fn tag_of(pinned: &str, ending: &str) -> String {
    let bare = pinned.strip_prefix("oci://").unwrap();
    bare.replace("@sha256:", ":sha256-") + ending
}

#[test]
fn each_format_of_cosign_2_and_3_passes_with_its_key_and_for_its_module_only() {
    let (registry, team, stranger) = (Registry::open(), Signer::new(), Signer::new());
    let ways = [
        (V2, None, "simple-signing"),
        (
            V2,
            Some("--registry-referrers-mode=oci-1-1"),
            "simple-signing",
        ),
        (V2, Some("--new-bundle-format"), "bundle"),
        (V3, None, "bundle"),
        (V3, Some("--new-bundle-format=false"), "simple-signing"),
    ];
    for (index, (cosign, flag, format)) in ways.into_iter().enumerate() {
        println!("{cosign:?} {flag:?}");
        let name = format!("way-{index}:1");
        let tag = format!("oci://{}", registry.reference(&name));
        let pinned = push(&registry, MODULE, &name);
        assert_says(&fail(&mut verify(&tag, &[team.key()])), "it is not signed");

        team.run(cosign, "sign", &pinned, flag.as_slice());
        let expected = json!({
            "reference": pinned, "sha256": Digest::of(MODULE), "key": team.key(), "format": format,
        });
        assert_eq!(verified(&tag, &[stranger.key(), team.key()]), expected);
        assert_says(&fail(&mut verify(&pinned, &[stranger.key()])), OTHER_KEY);

        push(&registry, &altered(MODULE), &name);
        assert_says(&fail(&mut verify(&tag, &[team.key()])), "it is not signed");
    }
}

#[test]
fn a_signature_counts_only_for_the_manifest_that_it_names_and_an_attestation_never() {
    let (registry, team) = (Registry::open(), Signer::new());
    for (cosign, name, ending) in [(V2, "two", ".sig"), (V3, "three", "")] {
        let signed = push(&registry, MODULE, &format!("{name}:good"));
        let other = push(&registry, &altered(MODULE), &format!("{name}:bad"));
        team.sign(cosign, &signed);
        let copy = tag_of(&other, ending);
        registry.oras(&[
            "tag",
            &tag_of(&signed, ending),
            copy.rsplit(':').next().unwrap(),
        ]);
        assert_says(
            &fail(&mut verify(&other, &[team.key()])),
            "for another module",
        );
    }

    let attested = push(&registry, MODULE, "attested:1");
    let predicate = registry.path("scan.json");
    fs::write(&predicate, r#"{"result": "do not run this"}"#).unwrap();
    let flags = [
        "--type=https://example.com/scan",
        "--predicate",
        predicate.to_str().unwrap(),
    ];
    team.run(V3, "attest", &attested, &flags);
    assert_says(
        &fail(&mut verify(&attested, &[team.key()])),
        "an attestation",
    );
    team.sign(V3, &attested);
    verified(&attested, &[team.key()]);
}

#[test]
fn a_mirror_with_the_referrers_api_serves_and_its_failure_is_not_taken_for_no_signature() {
    let (registry, team) = (Registry::open(), Signer::new());
    let pinned = push(&registry, MODULE, "public/gpu:1");
    team.sign(V3, &pinned);
    let list_tag = tag_of(&pinned, "");
    let list = registry.oras(&["manifest", "fetch", &list_tag]);
    registry.oras(&["manifest", "delete", "--force", &list_tag]);

    let mirror = Gateway::before(&registry, Scheme::Bearer, Challenges::OnlyForRepositories);
    let mirrored = pinned.replace(&registry.host, &mirror.host);
    assert_says(
        &fail(&mut verify(&mirrored, &[team.key()])),
        "it is not signed",
    );
    let bundle = "application/vnd.dev.sigstore.bundle.v0.3+json";
    mirror.answer(
        "/referrers/",
        200,
        &list.replace("application/vnd.oci.empty.v1+json", bundle),
    );
    assert_eq!(verified(&mirrored, &[team.key()])["reference"], mirrored);
    mirror.answer("/referrers/", 503, "");
    assert_says(&fail(&mut verify(&mirrored, &[team.key()])), "cannot pull");
}

#[test]
fn a_file_is_signed_by_what_sign_blob_wrote_beside_it() {
    let (folder, team) = (tempfile::tempdir().unwrap(), Signer::new());
    let ways = [
        (V2, "--output-signature", "sig"),
        (V2, "--bundle", "bundle"),
        (V3, "--bundle", "sigstore.json"),
    ];
    for (cosign, flag, ending) in ways {
        let file = folder.path().join(format!("{ending}.wasm"));
        let path = file.to_str().unwrap();
        fs::write(&file, MODULE).unwrap();
        assert_says(&fail(&mut verify(path, &[team.key()])), "cosign sign-blob");
        team.sign_file(cosign, &file, flag, ending);
        assert_eq!(verified(path, &[team.key()])["format"], "blob");

        let signature = file.with_added_extension(ending);
        let mut piped = verify("-", &[team.key()]);
        piped.arg("--signature").arg(&signature);
        succeed(piped.stdin(File::open(&file).unwrap()));

        fs::write(&file, altered(MODULE)).unwrap();
        assert_says(&fail(&mut verify(path, &[team.key()])), "for other content");
        for junk in ["", "{", "{}", "\0\u{1b}[2J"] {
            fs::write(&signature, junk).unwrap();
            assert_says(
                &fail(&mut verify(path, &[team.key()])),
                "no signature is valid",
            );
        }
    }
}

#[test]
fn imported_keys_of_each_supported_type_work() {
    let registry = Registry::open();
    let types = [
        "-algorithm EC -pkeyopt ec_paramgen_curve:P-384",
        "-algorithm RSA -pkeyopt rsa_keygen_bits:2048",
    ];
    for (index, options) in types.into_iter().enumerate() {
        let team = Signer::importing(options);
        for (cosign, name) in [(V2, "two"), (V3, "three")] {
            println!("{options} {cosign:?}");
            let pinned = push(&registry, MODULE, &format!("{name}-{index}:1"));
            team.sign(cosign, &pinned);
            verified(&pinned, &[team.key()]);
        }
    }
}

#[test]
fn a_key_file_is_read_as_people_save_it_and_a_wrong_one_is_named() {
    let (folder, team) = (tempfile::tempdir().unwrap(), Signer::new());
    let [module, key] = ["m.wasm", "key.pub"].map(|name| folder.path().join(name));
    fs::write(&module, MODULE).unwrap();
    team.sign_file(V3, &module, "--bundle", "bundle");
    let with_key = |content: &[u8]| {
        fs::write(&key, content).unwrap();
        verify(module.to_str().unwrap(), &[key.to_str().unwrap()])
    };
    let pem = fs::read_to_string(team.key()).unwrap();
    let other = fs::read_to_string(Signer::new().key()).unwrap();
    let utf_16 = format!("\u{feff}{pem}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for content in [
        format!("\u{feff}{}", pem.replace('\n', "\r\n")).into_bytes(),
        format!("# ours\n  {}", pem.trim().replace('\n', " \n  ")).into_bytes(),
        format!("{other}\n{pem}").into_bytes(),
        utf_16,
    ] {
        succeed(&mut with_key(&content));
    }

    let unsupported = Signer::importing("-algorithm ED25519");
    let certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for (content, cause) in [
        (Vec::new(), "no line -----BEGIN PUBLIC KEY-----"),
        (fs::read(&team.keys.private).unwrap(), "a private key"),
        (pem.as_bytes()[..60].into(), "cut short"),
        (
            fs::read(unsupported.key()).unwrap(),
            "is not an ECDSA P-256",
        ),
        (
            format!("{pem}{certificate}").into(),
            "such as a certificate",
        ),
    ] {
        let message = fail(&mut with_key(&content));
        assert_says(&message, "key.pub");
        assert_says(&message, cause);
    }
    assert_says(
        &fail(&mut verify("builtin:sim", &[team.key()])),
        "a part of this binary",
    );
}
