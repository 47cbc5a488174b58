//! What the unit tests of several layers share.

use fastrand::Rng;
use serde_json::{Map, Value, json};

/// How many damaged inputs a parser's test tries: `usual`, times `HANDOFF_TEST_MUTATION_FACTOR` if that is set.
pub fn mutations(usual: u64) -> u64 {
    usual * std::env::var("HANDOFF_TEST_MUTATION_FACTOR").map_or(1, |factor| factor.parse().unwrap())
}

const NAMES: [&str; 3] = ["a", "b", "c"];

/// A JSON Schema with any keywords, references that may form cycles, and now and then a keyword of the wrong type.
pub fn random_schema(random: &mut Rng) -> Value {
    let mut root = Value::Object(random_keywords(random, 3));
    root["$defs"] = NAMES.iter().map(|name| (*name, Value::Object(random_keywords(random, 2)))).collect();
    root
}

fn random_keywords(random: &mut Rng, depth: usize) -> Map<String, Value> {
    let inner = |random: &mut Rng| Value::Object(random_keywords(random, depth - 1));
    let pick = |random: &mut Rng, words: &[&'static str]| words[random.usize(..words.len())];
    let mut keywords = Map::new();
    for _ in 0..random.usize(..4) {
        let (keyword, value) = match random.u8(..if depth == 0 { 6 } else { 12 }) {
            0 => ("type", json!(pick(random, &["object", "array", "string", "integer"]))),
            1 => ("$ref", json!(pick(random, &["#", "#/$defs/a", "#/$defs/b", "#/$defs/c", "#/properties/a"]))),
            2 => ("required", json!([pick(random, &NAMES)])),
            3 => ("enum", json!([random_value(random, 2), random_value(random, 1)])),
            4 => (pick(random, &["minimum", "maxLength", "minItems", "multipleOf"]), json!(random.u8(1..4))),
            5 => (
                pick(random, &["type", "const", "anyOf", "required", "pattern", "uniqueItems"]),
                random_value(random, 2),
            ),
            6 | 7 => (pick(random, &["anyOf", "oneOf", "allOf", "prefixItems"]), json!([inner(random), inner(random)])),
            8 => (pick(random, &["items", "not", "additionalProperties"]), inner(random)),
            9 => {
                (pick(random, &["if", "then", "contains", "unevaluatedProperties", "unevaluatedItems"]), inner(random))
            }
            _ => {
                let keyword = pick(random, &["properties", "properties", "patternProperties", "dependentSchemas"]);
                (keyword, json!({"a": inner(random), "b": inner(random)}))
            }
        };
        keywords.insert(keyword.to_owned(), value);
    }
    keywords
}

pub fn random_value(random: &mut Rng, depth: usize) -> Value {
    match random.u8(..if depth == 0 { 4 } else { 8 }) {
        0 => json!(random.bool()),
        1 => json!(random.i8(..)),
        2 => json!([0.5, 1e308, -1e-308][random.usize(..3)]),
        3 => json!(["", "a", "[1]", "null"][random.usize(..4)]),
        4 | 5 => (0..random.usize(..4)).map(|_| random_value(random, depth - 1)).collect(),
        _ => NAMES[random.usize(..3)..].iter().map(|name| (*name, random_value(random, depth - 1))).collect(),
    }
}
