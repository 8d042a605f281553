//! Random calls, swaps, crashes and reboots, checked against a simple model.

use std::time::Duration;

use fastrand::Rng;
use wasdra::internal::model::ClaimRef;

use super::workshop::{Workshop, brisk_settings, knob};
use crate::support::host::{Host, block_on};

#[derive(Debug, Clone, PartialEq)]
enum Expected {
    Absent,
    /// With this CDI file, by the settings with this tag.
    Prepared {
        file: String,
        tag: String,
    },
    /// Prepared before the last reboot.
    Stale {
        file: String,
        tag: String,
    },
    /// A call was cut off, so only the next call settles it.
    Unsure,
}

struct Run {
    shop: Workshop,
    host: Host,
    rng: Rng,
    /// Claims `n` and `n + 3` want the same device.
    claims: Vec<(ClaimRef, Expected)>,
    tag: String,
}

#[test]
fn the_lifecycle_follows_its_model() {
    let first = knob("WASDRA_MODEL_SEED", 1);
    for seed in first..first + knob("WASDRA_MODEL_RUNS", 2) {
        let shop = Workshop::with(&brisk_settings("a"));
        let claims = (0..6)
            .map(|n| {
                (
                    shop.claim(&format!("c{n}"), &format!("dev-{}", n % 3)),
                    Expected::Absent,
                )
            })
            .collect();
        let mut run = Run {
            host: shop.run(&[]),
            shop,
            rng: Rng::with_seed(seed),
            claims,
            tag: "a".into(),
        };
        println!("seed {seed}");
        (0..120).for_each(|step| run.step(step));
        for n in 0..run.claims.len() {
            run.unprepare(n);
        }
        run.check();
    }
}

impl Run {
    fn step(&mut self, step: usize) {
        let (choice, n) = (self.rng.u8(..100), self.rng.usize(..self.claims.len()));
        println!("step {step}: choice {choice} on c{n}");
        match choice {
            0..40 => self.prepare(n),
            40..68 => self.unprepare(n),
            68..82 => self.cut_off(n, false),
            82..90 => self.cut_off(n, true),
            90..96 => self.swap(format!("t{step}")),
            _ => self.reboot(),
        }
        self.check();
    }

    fn prepare(&mut self, n: usize) {
        let (claim, before) = self.claims[n].clone();
        let rival = self.claims[(n + 3) % 6].1.clone();
        if let Err(error) = self.shop.prepare(&claim) {
            let may_be_refused =
                rival != Expected::Absent && matches!(before, Expected::Absent | Expected::Unsure);
            assert!(
                may_be_refused && format!("{error:#}").contains("is held by"),
                "{before:?} {rival:?}: {error:#}"
            );
            return;
        }
        assert!(
            matches!(rival, Expected::Absent | Expected::Unsure),
            "booked twice"
        );
        self.shop.assert_whole(&claim);
        let file = self.shop.cdi(&claim).unwrap();
        let tag = self.shop.folders(&claim)[0]
            .extension()
            .unwrap()
            .to_str()
            .unwrap()
            .to_owned();
        match before {
            Expected::Absent => assert_eq!(tag, self.tag),
            Expected::Prepared { file: old, tag: by } => assert_eq!((&file, &tag), (&old, &by)),
            Expected::Stale { file: old, tag: by } => assert!(file != old && tag == by),
            Expected::Unsure => {}
        }
        self.claims[n].1 = Expected::Prepared { file, tag };
    }

    fn unprepare(&mut self, n: usize) {
        self.shop.unprepare(&self.claims[n].0).unwrap();
        self.claims[n].1 = Expected::Absent;
    }

    /// Begins a call, and soon cancels it or kills the host.
    fn cut_off(&mut self, n: usize, by_crash: bool) {
        let (claim, is_prepare) = (self.claims[n].0.clone(), self.rng.bool());
        let (client, patience) = (
            self.shop.client(),
            Duration::from_micros(self.rng.u64(..30_000)),
        );
        block_on(async {
            let call = std::pin::pin!(async {
                match is_prepare {
                    true => client.prepare_one(&claim).await.map(drop),
                    false => client.unprepare_one(&claim).await,
                }
            });
            let _unfinished =
                futures::future::select(call, Box::pin(tokio::time::sleep(patience))).await;
            if by_crash {
                self.host.kill();
            }
        });
        if by_crash {
            self.restart();
        } else {
            // The kubelet's calls share a connection, so a later one never overtakes this one.
            block_on(client.prepare(&[])).unwrap();
        }
        if !(is_prepare && matches!(self.claims[n].1, Expected::Prepared { .. })) {
            self.claims[n].1 = Expected::Unsure;
        }
    }

    fn swap(&mut self, tag: String) {
        self.host.cli(&[
            "swap",
            &self.shop.module,
            "--settings-json",
            &brisk_settings(&tag).to_string(),
        ]);
        self.tag = tag;
    }

    fn reboot(&mut self) {
        self.host.kill();
        self.shop.node.reboot();
        self.restart();
        for (_, expected) in &mut self.claims {
            if let Expected::Prepared { file, tag } = expected.clone() {
                *expected = Expected::Stale { file, tag };
            }
        }
    }

    /// A swap over the admin socket ends with its host.
    fn restart(&mut self) {
        self.host.restart();
        self.tag = "a".into();
    }

    fn check(&self) {
        for (claim, expected) in &self.claims {
            match expected {
                Expected::Absent => self.shop.assert_no_trace(claim),
                Expected::Prepared { file, .. } => {
                    self.shop.assert_whole(claim);
                    assert_eq!(self.shop.cdi(claim).as_ref(), Some(file));
                }
                Expected::Stale { .. } => {
                    assert!(self.shop.record(claim).exists() && self.shop.cdi(claim).is_none())
                }
                Expected::Unsure => {}
            }
        }
    }
}
