//! Random calls, alone and side by side, and swaps, crashes and reboots, checked against a simple model.

use std::time::Duration;

use fastrand::Rng;
use futures::future::join_all;
use wasdra::internal::model::ClaimRef;

use super::workshop::{Workshop, brisk_settings};
use crate::support::host::{Host, block_on};
use crate::support::seed::{first_seed, knob, seeded};

const CLAIMS: usize = 6;

/// A call for the claim at this position.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Call {
    Prepare(usize),
    Unprepare(usize),
}

type Answer = (Call, Result<(), String>);
/// Whether each claim holds its device, where that is known.
type Holders = [Option<bool>; CLAIMS];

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
    let first = first_seed();
    for seed in first..first + knob("WASDRA_MODEL_RUNS", 2) {
        let shop = Workshop::with(&brisk_settings("a"));
        let claims = (0..CLAIMS)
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
            rng: seeded(seed),
            claims,
            tag: "a".into(),
        };

        (0..120).for_each(|step| run.step(step));
        for n in 0..run.claims.len() {
            run.call(&[Call::Unprepare(n)], None);
        }
        run.check();
    }
}

#[test]
fn the_model_accepts_only_answers_that_some_order_gives() {
    let (free, first_only) = (
        [Some(false); CLAIMS],
        [true, false, false, false, false, false],
    );
    let (prepared, refused) = (
        |n| (Call::Prepare(n), Ok(())),
        |n| (Call::Prepare(n), Err("is held by".into())),
    );
    assert!(explain(free, &[refused(3), prepared(0)], &first_only).is_some());
    assert!(
        explain(
            free,
            &[prepared(0), prepared(3), (Call::Unprepare(3), Ok(()))],
            &first_only
        )
        .is_some()
    );
    assert!(explain(free, &[prepared(0), prepared(3)], &first_only).is_none());
    assert!(explain(free, &[prepared(0), refused(1)], &first_only).is_none());
    assert!(explain(free, &[prepared(0)], &[false; CLAIMS]).is_none());
}

/// Searches for an order of the calls that gives these answers and leaves these records on disk.
/// Gives the holders at its end.
fn explain(holders: Holders, answers: &[Answer], on_disk: &[bool; CLAIMS]) -> Option<Holders> {
    if answers.is_empty() {
        let agrees =
            |(holds, found): (&Option<bool>, &bool)| holds.is_none_or(|holds| holds == *found);
        return holders.iter().zip(on_disk).all(agrees).then_some(holders);
    }
    (0..answers.len()).find_map(|first| {
        let (mut rest, mut after) = (answers.to_vec(), holders);
        let rival = |n: usize| holders[(n + 3) % CLAIMS];
        match rest.remove(first) {
            (Call::Unprepare(n), Ok(())) => after[n] = Some(false),
            (Call::Prepare(n), Ok(())) if rival(n) != Some(true) => after[n] = Some(true),
            (Call::Prepare(n), Err(error)) if error.contains("is held by") => {
                (rival(n) != Some(false) && holders[n] != Some(true)).then_some(())?;
            }
            // An unprepare overtakes a prepare of its claim that has not begun.
            (Call::Prepare(n), Err(_)) if rest.contains(&(Call::Unprepare(n), Ok(()))) => {}
            _ => return None,
        }
        explain(after, &rest, on_disk)
    })
}

impl Run {
    fn step(&mut self, step: usize) {
        let (choice, n) = (self.rng.u8(..100), self.rng.usize(..self.claims.len()));
        println!("step {step}: choice {choice} on c{n}");
        match choice {
            0..20 => self.call(&[Call::Prepare(n)], None),
            20..32 => self.call(&[Call::Unprepare(n)], None),
            32..62 => self.call_side_by_side(None),
            62..68 => self.call_side_by_side(Some(format!("t{step}"))),
            68..82 => self.cut_off(n, false),
            82..90 => self.cut_off(n, true),
            90..96 => self.call(&[], Some(format!("t{step}"))),
            _ => self.reboot(),
        }
        self.check();
    }

    fn call_side_by_side(&mut self, swap_to: Option<String>) {
        let count = self.rng.usize(2..=6);
        let mut choose = |_| match (self.rng.u8(..5), self.rng.usize(..CLAIMS)) {
            (0..3, n) => Call::Prepare(n),
            (_, n) => Call::Unprepare(n),
        };
        let calls: Vec<_> = (0..count).map(&mut choose).collect();
        self.call(&calls, swap_to);
    }

    /// Makes the calls and the swap at once. Their answers and what they leave on disk must be
    /// those of the same calls made one after another, in some order.
    fn call(&mut self, calls: &[Call], swap_to: Option<String>) {
        let client = self.shop.client();
        let send = async |call: &Call| {
            let answer = match *call {
                Call::Prepare(n) => client.prepare_one(&self.claims[n].0).await.map(drop),
                Call::Unprepare(n) => client.unprepare_one(&self.claims[n].0).await,
            };
            (*call, answer.map_err(|error| format!("{error:#}")))
        };
        let answers = std::thread::scope(|scope| {
            if let Some(tag) = &swap_to {
                scope.spawn(|| self.swap(tag));
            }
            block_on(join_all(calls.iter().map(send)))
        });
        println!("  {answers:?}");

        let before = std::array::from_fn(|n| match self.claims[n].1 {
            Expected::Absent => Some(false),
            Expected::Prepared { .. } | Expected::Stale { .. } => Some(true),
            Expected::Unsure => None,
        });
        let on_disk = std::array::from_fn(|n| self.shop.record(&self.claims[n].0).exists());
        let Some(after) = explain(before, &answers, &on_disk) else {
            panic!("no order of these calls leads from {before:?} to {on_disk:?}: {answers:#?}");
        };

        let tags = [self.tag.clone(), swap_to.unwrap_or(self.tag.clone())];
        for (n, holds) in after.into_iter().enumerate() {
            let was_prepared = answers.contains(&(Call::Prepare(n), Ok(())));
            self.claims[n].1 = match holds {
                Some(true) if was_prepared => {
                    self.prepared(n, calls.contains(&Call::Unprepare(n)), &tags)
                }
                Some(true) => continue,
                Some(false) => Expected::Absent,
                None => Expected::Unsure,
            };
        }
        [_, self.tag] = tags;
    }

    /// Checks whether the guest ran, and which version did, for a claim whose prepare was answered.
    fn prepared(&self, n: usize, was_unprepared: bool, current_tags: &[String]) -> Expected {
        let (claim, before) = &self.claims[n];
        self.shop.assert_whole(claim);
        let file = self.shop.cdi(claim).unwrap();
        let folder = self.shop.folders(claim).remove(0);
        let tag = folder.extension().unwrap().to_str().unwrap().to_owned();
        match before {
            _ if was_unprepared || *before == Expected::Absent => {
                assert!(current_tags.contains(&tag), "{tag}")
            }
            Expected::Prepared { file: old, tag: by } => assert_eq!((&file, &tag), (old, by)),
            Expected::Stale { file: old, tag: by } => assert!(file != *old && tag == *by),
            Expected::Absent | Expected::Unsure => {}
        }
        Expected::Prepared { file, tag }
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

    fn swap(&self, tag: &str) {
        let settings = brisk_settings(tag).to_string();
        self.host
            .cli(&["swap", &self.shop.module, "--settings-json", &settings]);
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
