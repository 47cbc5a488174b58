use serde_json::json;

use super::*;
use crate::base::testing::{mutations, random_schema, random_value};

fn is_plain(schema: &Value) -> bool {
    Schema::parse(&schema.to_string()).unwrap().plain.is_some()
}

#[test]
fn a_generated_model_is_checked_in_this_process_unless_the_value_is_long() {
    let line = json!({"type": "object", "title": "Line", "required": ["sku"], "additionalProperties": false, "properties": {
        "sku": {"type": "string", "enum": ["a", "b"]},
        "due": {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}], "default": null},
    }});
    let order = json!({"$defs": {"Line": line}, "type": "array", "items": {"$ref": "#/$defs/Line"}});
    let schema = Schema::parse(&order.to_string()).unwrap();
    assert_eq!(schema.check_here(r#"[{"sku": "a"}]"#), Some(Ok(true)));
    assert_eq!(schema.check_here(r#"[{"sku": "c"}]"#), Some(Ok(false)));
    assert_eq!(schema.check_here(&json!(vec![json!({"sku": "a"}); 30_000]).to_string()), None);
}

#[test]
fn what_has_no_known_cost_is_left_to_the_worker() {
    let mut doubling = json!({"$ref": "#/$defs/0", "$defs": {"11": {}}});
    for level in 0..11 {
        let next = json!({"$ref": format!("#/$defs/{}", level + 1)});
        doubling["$defs"][level.to_string()] = json!({"allOf": [next, next]});
    }
    for schema in [
        doubling,
        json!({"items": {"$ref": "#"}}),
        json!({"$ref": "#/$defs/a", "$defs": {"a": {"not": {"$ref": "#/$defs/a"}}}}),
        json!({"$ref": "#/$defs/%61", "$defs": {"%61": {}, "a": {"uniqueItems": true}}}),
        json!({"$ref": "#/default", "default": {}}),
        json!({"properties": {"a": {"pattern": "a"}}}),
        json!({"anyOf": [{"unevaluatedProperties": false}]}),
        json!({"$defs": {"unused": {"$id": "other"}}}),
        json!({"format": "regex"}),
        json!({"multipleOf": 1e-300}),
        json!({"enum": Vec::from_iter(0..2500)}),
    ] {
        assert!(!is_plain(&schema), "{schema}");
    }
}

#[test]
fn a_plain_schema_is_small_by_the_workers_measure_too_and_gives_a_verdict_on_any_value() {
    let mut plain = 0;
    for seed in 0..mutations(3000) {
        let mut random = fastrand::Rng::with_seed(seed);
        let written = random_schema(&mut random);
        let Some(schema) = Schema::parse(&written.to_string()).ok().filter(|schema| schema.plain.is_some()) else {
            continue;
        };
        plain += 1;
        assert_eq!(expansion::check(&written), Ok(()), "seed {seed}");
        let value = random_value(&mut random, 4);
        assert_eq!(schema.check_here(&value.to_string()), Some(Ok(jsonschema::is_valid(&written, &value))));
    }
    assert!(plain > 30, "only {plain} schemas were plain");
}
