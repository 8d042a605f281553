//! Samples, and how they are printed.

use std::time::{Duration, Instant};

use anyhow::Result;

#[derive(Default)]
pub struct Samples(Vec<Duration>);

impl Samples {
    pub async fn time<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let start = Instant::now();
        let result = work.await?;
        self.0.push(start.elapsed());
        Ok(result)
    }

    pub fn push(&mut self, sample: Duration) {
        self.0.push(sample);
    }

    pub fn median_ms(&self) -> f64 {
        self.quantile_ms(0.5)
    }

    pub fn quantile_ms(&self, quantile: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort();
        sorted[((sorted.len() - 1) as f64 * quantile).round() as usize].as_secs_f64() * 1e3
    }
}

/// One driver's figures, each with its name.
pub type Column = Vec<(&'static str, f64)>;

pub fn print(name: &str, value: f64) {
    println!("{name:<64}{value:>10.3}");
}

/// Prints wasdra's figures, and the peer's beside them if there is one.
pub fn compare(columns: &[Column]) {
    let [ours, theirs] = columns else {
        return columns
            .iter()
            .flatten()
            .for_each(|(name, value)| print(name, *value));
    };
    println!("{:<64}{:>10}{:>10}{:>10}", "", "wasdra", "peer", "ratio");
    for ((name, ours), (_, theirs)) in ours.iter().zip(theirs) {
        println!(
            "{name:<64}{ours:>10.3}{theirs:>10.3}{:>10.2}",
            ours / theirs
        );
    }
}
