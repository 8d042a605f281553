//! Settings of the tests that make random choices.

/// A number from the environment, for another run than CI's.
pub fn knob(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// The first seed. It is fixed unless `cargo xtask test --seed` gives another.
pub fn first_seed() -> u64 {
    knob("WASDRA_TEST_SEED", 1)
}

/// A generator for `seed`, which is printed so that a failure shows it.
pub fn seeded(seed: u64) -> fastrand::Rng {
    println!("seed {seed}; `cargo xtask test --seed {seed}` repeats these choices");
    fastrand::Rng::with_seed(seed)
}
