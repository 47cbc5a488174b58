//! Loops of a writer and its reviewers.

use serde_json::json;

use super::*;

fn exit(text: &str) -> Reply {
    Reply::text(text).and_call("exit_loop", json!({}))
}

fn review_loop(rounds: u32) -> AgentBlueprint {
    team_of([looped("root", ["write", "review"], rounds)], ["write", "review"])
}

#[tokio::test]
async fn a_writer_cannot_skip_the_review_of_any_version() {
    let replies =
        [exit("The first draft."), Reply::text("Too short."), exit("The first draft, now longer."), exit("Good.")];
    let model = Model::script(replies).await;
    let events = run(&model, review_loop(3)).await;
    assert_eq!(events.started_nodes(), ["root", "write", "review", "write", "review"]);
    assert_eq!((events.output(), events.finished().warnings.len()), ("The first draft, now longer.", 0));
    assert!(model.request(0).tool_names().is_empty());
    assert!(events.tool_results()[0]["error"].as_str().unwrap().contains("cannot end yet"));
}

#[tokio::test]
async fn a_writers_closing_remark_does_not_replace_its_draft() {
    let model = Model::script([Reply::text("A draft."), Reply::text("Approved."), exit("No changes needed.")]).await;
    assert_eq!(run(&model, review_loop(3)).await.output(), "A draft.");
}

#[tokio::test]
async fn a_reviser_may_end_the_loop_after_its_critic() {
    let team = || {
        let polish =
            looped("polish", ["critic", "revise"], 3).with_loop(|node| node.output_node = Some("revise".into()));
        team_of([sequential("root", ["write", "polish"]), polish], ["write", "critic", "revise"])
    };
    let model = Model::script([Reply::text("v1"), Reply::text("Fix it."), exit("v2")]).await;
    assert_eq!(run(&model, team()).await.output(), "v2");
    // With nothing revised yet, the critic's exit would leave the user with no answer.
    assert!(model.request(1).tool_names().is_empty());

    let stands = Reply::text("It stands.").and_call("exit_loop", json!({"new_version": false}));
    let model = Model::script(["v1", "Fix it.", "v2", "Fine."].map(Reply::text).into_iter().chain([stands])).await;
    assert_eq!(run(&model, team()).await.output(), "v2");
    assert_eq!(model.request(4).tool("exit_loop")["parameters"]["required"], json!(["new_version"]));
}

#[tokio::test]
async fn rounds_are_labelled_and_in_order_and_running_out_is_reported() {
    let model = Model::start(|request| Reply::text(format!("{} {}", request.instruction(), request.index))).await;
    let containers = [sequential("root", ["edit", "publish"]), looped("edit", ["write", "review"], 2)];
    let events = run(&model, team_of(containers, ["write", "review", "publish"])).await;
    let expected = "<handoff:output step=\"review\" round=\"1\">\nreview 1\n</handoff:output>\n\n\
                    <handoff:output step=\"write\" round=\"2\">\nwrite 2\n</handoff:output>\n\n\
                    <handoff:round>\nThis is round 2 of at most 2.\n</handoff:round>";
    assert!(model.request(3).user_text().ends_with(expected), "{}", model.request(3).user_text());

    let warning = &events.finished().warnings[0];
    assert!(warning.code() == WarningCode::OutOfRounds && warning.message.contains("the loop edit ran out of rounds"));
    assert!(model.requests_of("publish")[0].mentions(&warning.message));
}

#[tokio::test]
async fn a_skill_that_was_loaded_stays_loaded_for_its_node_alone() {
    let model = Model::start(|request| match request.instruction() {
        "write" if !request.mentions("Always rhyme.") => Reply::call("load_skill", json!({"skill_name": "verse"})),
        _ => sign(request),
    })
    .await;
    let skill = "---\nname: verse\ndescription: Writes verse.\n---\nAlways rhyme.\n";
    let server =
        Server::setup().model(&model).file("skills/verse/SKILL.md", skill).flag("--skills-dir", "skills").start().await;
    let writer = leaf("write").with_llm(|llm| llm.resources = strings(["local:verse"]));
    let events = server.run(start(team([looped("root", ["write", "review"], 3), writer, leaf("review")]), "go")).await;
    assert_eq!((events.output(), events.tool_calls().len(), model.count()), ("<write>", 1, 7));
    assert!(model.requests_of("review").iter().all(|request| !request.mentions("Always rhyme.")));
}
