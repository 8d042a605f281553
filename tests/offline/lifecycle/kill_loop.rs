//! Kills the real binary again and again while six claims fight over three devices.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use fastrand::Rng;
use futures::future::{join, join_all};
use serde_json::Value;
use wasdra::internal::model::ClaimRef;
use wasdra::internal::rehearsal::DraClient;

use super::workshop::{Workshop, brisk_settings};
use crate::support::host::block_on;
use crate::support::seed::{first_seed, knob, seeded};

/// Plays the kubelet for one claim, and remembers what it was told.
struct Caller {
    claim: ClaimRef,
    rng: Rng,
    /// The CDI file of an answered prepare, until an unprepare is sent.
    promised: Option<String>,
    answers: u64,
}

#[test]
fn nothing_is_lost_leaked_or_booked_twice() {
    let shop = Workshop::with(&brisk_settings("a"));
    let mut rng = seeded(first_seed());
    let caller = |n| Caller {
        claim: shop.claim(&format!("c{n}"), &format!("dev-{}", n % 3)),
        rng: rng.fork(),
        promised: None,
        answers: 0,
    };
    let mut callers: Vec<_> = (0..6).map(caller).collect();
    let mut phases_hit = BTreeMap::new();
    let rounds = knob("WASDRA_KILL_ROUNDS", 200);
    let mut host = shop.node.spawn(&shop.args(&["--log-level", "error"]));
    for _ in 0..rounds {
        let client = shop.client();
        let lifetime = Duration::from_micros(rng.u64(..25_000));
        let kill = async {
            // However slow the machine, the host gets going before its time starts.
            client.unprepare(&[]).await.unwrap();
            tokio::time::sleep(lifetime).await;
            host.kill();
        };
        block_on(join(
            kill,
            join_all(
                callers
                    .iter_mut()
                    .map(|caller| caller.call_until_cut_off(&shop, &client)),
            ),
        ));
        for phase in check_disk(&shop, &callers) {
            *phases_hit.entry(phase).or_insert(0) += 1;
        }
        host.respawn();
    }

    for caller in &callers {
        shop.unprepare(&caller.claim).unwrap();
        shop.assert_no_trace(&caller.claim);
    }
    for folder in [
        shop.state("claims"),
        shop.state("damaged"),
        shop.node.cdi_dir(),
    ] {
        let files = fs::read_dir(&folder).into_iter().flatten();
        let mut names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
        assert_eq!(
            names.find(|name| !name.starts_with(".spare-")),
            None,
            "{folder:?} is not empty"
        );
    }
    let answers: u64 = callers.iter().map(|caller| caller.answers).sum();
    println!("{rounds} kills, {answers} answers; records found after a kill: {phases_hit:?}");
    assert!(
        phases_hit.contains_key("preparing"),
        "no kill fell inside a prepare"
    );
}

/// Gives the phase of each record.
fn check_disk(shop: &Workshop, callers: &[Caller]) -> Vec<String> {
    let mut phases = Vec::new();
    for (
        n,
        Caller {
            claim, promised, ..
        },
    ) in callers.iter().enumerate()
    {
        let Ok(record) = fs::read(shop.record(claim)) else {
            assert_eq!(*promised, None, "{claim} was lost");
            shop.assert_no_trace(claim);
            continue;
        };
        assert!(
            !shop.record(&callers[(n + 3) % 6].claim).exists(),
            "{claim}'s device is booked twice"
        );
        let record: Value = serde_json::from_slice(&record).unwrap();
        if record["phase"] == "prepared" {
            assert!(
                shop.folders(claim)[0].join("done").exists(),
                "{claim} is half prepared"
            );
        }
        if promised.is_some() {
            assert_eq!(
                (&shop.cdi(claim), &record["phase"]),
                (promised, &"prepared".into())
            );
        }
        phases.push(record["phase"].as_str().unwrap().to_owned());
    }
    phases
}

impl Caller {
    async fn call_until_cut_off(&mut self, shop: &Workshop, client: &DraClient) {
        let claims = [self.claim.clone()];
        loop {
            if self.rng.u8(..3) == 0 {
                self.promised = None;
                let Ok(answers) = client.unprepare(&claims).await else {
                    return;
                };
                assert_eq!(answers[self.claim.uid.as_str()], Ok(()));
                shop.assert_no_trace(&self.claim);
            } else {
                let Ok(answers) = client.prepare(&claims).await else {
                    return;
                };
                if let Err(error) = &answers[self.claim.uid.as_str()] {
                    assert!(
                        self.promised.is_none() && error.contains("is held by"),
                        "{error}"
                    );
                } else {
                    shop.assert_whole(&self.claim);
                    let file = shop.cdi(&self.claim).unwrap();
                    assert_eq!(
                        *self.promised.get_or_insert(file.clone()),
                        file,
                        "the guest ran again"
                    );
                }
            }
            self.answers += 1;
        }
    }
}
