//! What the unit tests of several layers share.

/// How many damaged inputs a parser's test tries: `usual`, times `HANDOFF_TEST_MUTATION_FACTOR` if that is set.
pub fn mutations(usual: u64) -> u64 {
    usual * std::env::var("HANDOFF_TEST_MUTATION_FACTOR").map_or(1, |factor| factor.parse().unwrap())
}
