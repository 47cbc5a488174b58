//! Images from attachments and tools, and models that refuse them.

use super::*;

fn screenshot() -> StartRun {
    attaching([attachment("screen.png", PNG)], start(agent("Help."), "What is wrong here?"))
}

fn refusing(words: &'static str) -> impl Fn(&Request) -> Reply {
    move |request| if request.images().is_empty() { Reply::text("I cannot see it.") } else { Reply::error(400, words) }
}

#[tokio::test]
async fn an_image_is_known_by_its_content() {
    let model = Model::start(|_| Reply::text("Red.")).await;
    let server = Server::with_model(&model).await;
    let huge = [PNG, &vec![0; 5_000_000]].concat();
    let files = [attachment("paste.txt", PNG), attachment("broken.png", "<html>"), attachment("huge.png", huge)];
    let events = server.run(attaching(files, start(agent("Help."), "Look"))).await;

    let request = model.request(0);
    assert_eq!(request.images(), [png_url()]);
    assert_eq!(request.roles(), ["system", "user"]);
    assert!(request.mentions("<handoff:image name=\"paste.txt\">"));
    let warnings = &events.finished().warnings;
    assert_eq!(warnings.len(), 2);
    for (warning, (name, cause)) in warnings.iter().zip([("broken.png", "not a readable PNG"), ("huge.png", "5 MB")]) {
        assert_eq!(warning.code(), WarningCode::ImageNotShown);
        assert!(warning.message.contains(name) && warning.message.contains(cause) && request.mentions(cause));
    }
}

#[tokio::test]
async fn a_model_that_takes_no_images_is_remembered_and_everyone_is_told() {
    let model = Model::start(refusing("unknown variant `image_url`, expected `text`")).await;
    let server = Server::with_model(&model).await;
    for requests in [2, 3] {
        let events = server.run(screenshot()).await;
        assert_eq!((events.output(), model.count()), ("I cannot see it.", requests));
        let [warning] = events.finished().warnings.as_slice() else { panic!("{:?}", events.finished()) };
        assert_eq!(warning.code(), WarningCode::ImageNotShown);
        let request = model.request(requests - 1);
        assert!(request.mentions("The image cannot be shown"));
        assert!(request.messages().iter().all(|message| message["content"].is_string()));
    }
}

#[tokio::test]
async fn one_bad_image_does_not_blind_the_model() {
    let model = Model::start(|request| match (request.images().len(), request.round()) {
        (0, 0) => read("missing"),
        _ => refusing("Could not process image")(request),
    })
    .await;
    let server = Server::with_model(&model).await;
    for _ in 0..2 {
        assert_eq!(server.run(screenshot()).await.finished().warnings.len(), 1);
    }
    let images: Vec<_> = model.requests().iter().map(|request| request.images().len()).collect();
    assert_eq!(images, [1, 0, 0, 1, 0, 0]);
}

#[tokio::test]
async fn each_fallback_model_is_judged_by_itself() {
    let model = Model::start(|request| match request.model() {
        "down" => Reply::error(404, "no such model"),
        "blind" => refusing("this model does not support image input")(request),
        _ => Reply::text("Red."),
    })
    .await;
    let server = Server::with_model(&model).await;
    for (fallback, output, warnings) in [("blind", "I cannot see it.", 1), ("seeing", "Red.", 0)] {
        let events = server.run(StartRun { model_name: strings(["down", fallback]), ..screenshot() }).await;
        assert_eq!((events.output(), events.finished().warnings.len()), (output, warnings));
    }
    assert_eq!(model.requests().pop().unwrap().images(), [png_url()]);
}

#[tokio::test]
async fn a_tools_image_follows_its_result_and_survives_a_restart() {
    let model = Model::start(|request| match request.round() {
        0 => Reply::call("camera", json!({})),
        1 => Reply::call("wait", json!({})),
        _ => Reply::text("Red."),
    })
    .await;
    let mut server = Server::with_model(&model).await;
    let mut run = server.open(offering(&["camera", "wait"], attaching([], start(agent("Look."), "Go")))).await;
    let call = run.tool_call().await;
    run.answer(&call.call_id, json!({"room": 4, "photo": png_url()}));
    let waiting = run.tool_call().await;
    let resume = run.resume();
    server.restart().await;
    let run = server.open(resume).await;
    run.answer(&waiting.call_id, json!("ok"));
    assert_eq!(run.finish().await.output(), "Red.");

    assert_eq!(last_result(&model.request(1)), json!({"room": 4, "photo": "(an image, saved as camera.png)"}));
    assert_eq!(model.request(1).roles(), ["system", "user", "assistant", "tool", "assistant", "user"]);
    assert_eq!(model.request(2).images(), [png_url()]);
    assert_eq!(server.download("s", "camera.png", "").await.unwrap(), PNG);
}

#[tokio::test]
async fn a_prompt_keeps_only_the_newest_images() {
    let model = Model::start(|request| if request.round() < 14 { read("11.png") } else { Reply::text("Red.") }).await;
    let server = Server::with_model(&model).await;
    let files = (0..12).map(|number| attachment(&format!("{number}.png"), PNG));
    server.run(attaching(files, start(agent("Look."), "Go"))).await.output();

    assert_eq!(model.request(0).images().len(), 10);
    assert!(model.request(0).mentions("attached to the current message; not shown"));
    let last = model.request(14);
    assert_eq!((last.images().len(), last.user_text().matches("no longer shown").count()), (20, 4));
}
