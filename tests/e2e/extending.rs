//! The example program that uses the library's three extension traits.

use std::path::Path;

use serde_json::json;

use crate::support::{Server, skills::*};

#[tokio::test]
async fn the_example_adds_a_source_a_knowledge_base_and_a_rule() {
    let example = Path::new(env!("CARGO_BIN_EXE_handoff")).with_file_name("examples").join("extended");
    assert!(example.exists(), "{example:?} is missing: run plain `cargo test`, or `cargo build --example extended`");
    let model = puppet().await;
    let server = Server::setup().program(example).model(&model).start().await;

    let found = collect(&server, &["customer"]).await;
    assert_eq!(found.source("shop").count, 3);
    found.bind(&server, &["shop:shipping", "shop:replies", "shop:handbook"]).await;
    let shipping = ("shipping_cost", json!({"grams": 1500}));
    let search = ("search_selected_knowledge", json!({"query": "Returns?"}));
    let results = found.call(&server, &[shipping.clone(), search, load("replies")]).await;

    assert_has(model.request(0).system(), "Never promise a delivery date.");
    assert_eq!(results[0]["cents"], 700);
    assert_has(&results[1], "sent back for 30 days");
    assert_has(&results[2]["instructions"], "Quote the handbook");
    let saved = call_saved(&server, &["shop:shipping"], &[shipping]).await;
    assert_eq!(saved[0]["cents"], 700);
    let (first, second) = (&results[0]["quote"], &saved[0]["quote"]);
    assert_eq!(first[3], second[3], "call ids repeat");
    assert_ne!(first[2], second[2], "run ids tell such calls apart");
}
