//! Images, videos and speech.

use serde_json::{Value, json};

use super::Bench;
use crate::support::{
    cloud::{Answer, Provider},
    proto::{Attachment, StartRun},
    skills::assert_has,
};

const IMAGES: &str = "/api/v3/images/generations";
const VIDEOS: &str = "/api/v3/contents/generations/tasks";
const SPEECH: &str = "/api/v3/tts/unidirectional";
const PNG: &[u8] = b"\x89PNG!!";
const PNG_URL: &str = "data:image/png;base64,iVBORyEh";

async fn bench(provider: Provider) -> Bench {
    let keys = ["MODEL_IMAGE_API_KEY", "MODEL_EDIT_API_KEY", "MODEL_VIDEO_API_KEY"].map(|name| (name, "test-api-key"));
    let bench = Bench::start(provider, &keys).await;
    bench.cloud.on("/i.jpeg", |_| Answer::bytes("a picture"));
    bench.cloud.on("/v.mp4", |_| Answer::bytes("a film"));
    bench
}

fn success(name: &str, file: &str, path: &str) -> Value {
    let made = json!({"name": name, "file": file, "url": format!("https://example.test{path}")});
    json!({"status": "success", "success_list": [made]})
}

#[tokio::test]
async fn images_and_videos_become_files() {
    for provider in Provider::BOTH {
        let bench = bench(provider).await;
        for (tool, name, file, path, content) in [
            ("image_generate", "task_0_image_0", "task_0_image_0.jpeg", "/i.jpeg", "a picture"),
            ("image_edit", "generated_image_0", "generated_image_0.jpeg", "/i.jpeg", "a picture"),
            ("video_generate", "v", "v.mp4", "/v.mp4", "a film"),
        ] {
            assert_eq!(bench.replay("ark-tools", tool).await, success(name, file, path));
            bench.assert_sent("ark-tools", tool);
            assert_eq!(bench.file(file).await, content.as_bytes());
            assert_eq!(bench.cloud.requests_to(path)[0].header("authorization"), "");
        }
    }
}

#[tokio::test]
async fn a_failed_image_costs_only_itself() {
    let bench = bench(Provider::Volcengine).await;
    let error = "task_0: HTTP 404: ModelNotOpen: not activated";
    assert_eq!(bench.replay("ark-tools", "image_generate_http_error").await["error"], error);

    let result = bench.replay("ark-tools", "image_generate_item_error").await;
    assert_eq!(result["status"], "partial_success");
    assert_eq!(result["success_list"][0]["file"], "task_0_image_1.jpeg");
    assert_eq!(result["error_list"][0]["name"], "task_0_image_0");

    let result = bench.replay("ark-tools", "image_generate_base64_uploaded_to_tos").await;
    assert_eq!(bench.file(result["success_list"][0]["file"].as_str().unwrap()).await, b"fake");

    bench.cloud.on("/i.jpeg", |_| Answer::bytes("expired").status(403));
    let made = &bench.replay("ark-tools", "image_generate").await["success_list"][0];
    assert_eq!(made["url"], "https://example.test/i.jpeg");
    assert_eq!(made["warning"], "not saved as a file: HTTP 403: expired");

    let before = bench.cloud.requests_to(IMAGES).len();
    bench.cloud.on(IMAGES, |_| Answer::bytes("").status(503));
    let tasks = json!([{"prompt": "a cat", "size": null}, {"prompt": "a cat", "ratio": "1:1"}, {"prompt": ""}]);
    let error = &bench.call("image_generate", json!({"tasks": tasks})).await["error"];
    for part in ["task_0: HTTP 503", "task_1: there is no field", "task_2: prompt is required"] {
        assert_has(error, part);
    }
    assert_eq!(bench.cloud.requests_to(IMAGES).len() - before, 1, "what may have been paid for is not sent again");
}

#[tokio::test]
async fn a_sessions_files_can_be_inputs() {
    let bench = bench(Provider::Volcengine).await;
    bench.cloud.on(IMAGES, |_| Answer::json(json!({"data": [{"b64_json": "iVBORyEh"}]})));
    let attach =
        |name: &str| Attachment { name: name.to_owned(), media_type: String::new(), data: PNG.to_vec().into() };
    let params = json!([
        {"origin_image": "猫.png", "prompt": "blue", "image_name": "../blue.png"},
        {"origin_image": "notes.txt", "prompt": "blue"},
        {"origin_image": "store.db", "prompt": "blue"},
    ]);
    let request = Bench::request("veadk_tool:image_edit", "image_edit", json!({"params": params}));
    let result = bench.result(StartRun { attachments: vec![attach("猫.png"), attach("notes.txt")], ..request }).await;
    assert_eq!(result["success_list"][0]["file"], "_blue.png");
    assert_has(&result["error_list"][0]["error"], "not an image");
    assert_has(&result["error_list"][1]["error"], "neither a URL nor a file of the session");

    let url = "https://example.test/o.png";
    bench.call("image_generate", json!({"tasks": [{"prompt": "mix", "image": ["_blue.png", url]}]})).await;
    bench.call("image_generate", json!({"tasks": [{"prompt": "again", "image": "_blue.png"}]})).await;
    let inputs: Vec<Value> = bench.cloud.requests_to(IMAGES).iter().map(|sent| sent.json["image"].clone()).collect();
    assert_eq!(inputs, [json!(PNG_URL), json!([PNG_URL, url]), json!(PNG_URL)]);

    let params = json!([
        {"video_name": "a", "prompt": "move", "first_frame": "_blue.png"},
        {"video_name": "b", "prompt": "move", "reference_videos": ["_blue.png"]},
    ]);
    assert_has(
        &bench.call("video_generate", json!({"params": params})).await["error"],
        "b: reference_videos takes only",
    );
    assert_eq!(bench.cloud.requests_to(VIDEOS)[0].json["content"][1]["image_url"]["url"], PNG_URL);
    assert!(bench.cloud.requests_to("/o.png").is_empty(), "the service fetches a model's URLs, not the server");
}

#[tokio::test]
async fn a_slow_video_is_left_pending_and_fetched_later() {
    let bench = bench(Provider::Volcengine).await;
    bench.cloud.replay(&bench.cloud.case("ark-tools", "video_still_running"));
    let arguments = json!({"params": [{"video_name": "v", "prompt": "a cat"}], "max_wait_seconds": 0});
    let result = bench.call("video_generate", arguments).await;
    assert_eq!((&result["status"], &result["pending_list"][0]["task_id"]), (&json!("pending"), &json!("cgt-test")));

    let mut expected = bench.cloud.case("ark-tools", "video_task_query")["client_result"].take();
    expected["file"] = "cgt-test.mp4".into();
    for _ in 0..2 {
        assert_eq!(bench.replay("ark-tools", "video_task_query").await, expected);
    }
    assert_eq!(bench.file("cgt-test.mp4").await, b"a film");
    assert_eq!(bench.cloud.requests_to("/v.mp4").len(), 1);
}

#[tokio::test]
async fn a_failed_video_says_why() {
    let bench = bench(Provider::Volcengine).await;
    assert_eq!(bench.replay("ark-tools", "video_failed").await["error"], r#"v: failed: {"code":"X","message":"y"}"#);
    assert_eq!(bench.call("video_task_query", json!({"task_id": "cgt-test"})).await["status"], "failed");
    assert_has(&bench.replay("ark-tools", "video_create_error").await["error"], "ModelNotOpen");

    bench.cloud.on(VIDEOS, |_| Answer::json(json!({"id": "cgt-unknown"})));
    let result = bench.call("video_generate", json!({"params": [{"video_name": "v", "prompt": "a cat"}]})).await;
    assert_has(&result["pending_list"][0]["message"], "HTTP 404");

    let before = bench.cloud.requests().len();
    for id in ["", "../../models", "a?b"] {
        assert_has(&bench.call("video_task_query", json!({"task_id": id})).await["error"], "not the id");
    }
    assert_eq!(bench.cloud.requests().len(), before);
}

#[tokio::test]
async fn speech_becomes_a_wav_file() {
    let bench = Bench::start(Provider::Volcengine, &[("TOOL_VESPEECH_APP_ID", "test-app-id")]).await;
    assert_eq!(bench.replay("speech", "key_lookup_then_speak").await, json!({"saved_audio_path": "speech.wav"}));
    let file = bench.file("speech.wav").await;
    let wav = hound::WavReader::new(file.as_slice()).unwrap();
    assert_eq!((wav.spec().sample_rate, wav.spec().channels), (24_000, 1));
    assert_eq!(wav.into_samples().collect::<Result<Vec<i16>, _>>().unwrap(), [0x0100, 0x0302, 0x0504]);

    let case = bench.cloud.case("speech", "key_lookup_then_speak");
    let [lookup, speech] = [0, 1].map(|index| &case["exchanges"][index]["request"]);
    let sent = bench.cloud.requests();
    assert_eq!((sent[0].url.as_str(), &sent[0].signed), (lookup["url"].as_str().unwrap(), &super::scope_of(lookup)));
    assert_eq!(sent[1].url, speech["url"]);
    for header in ["X-Api-App-Id", "X-Api-Key", "X-Api-Resource-Id"] {
        assert_eq!(sent[1].header(header), speech["headers"][header]);
    }
    let parameters = |mut body: Value| {
        let additions: Value = serde_json::from_str(body["req_params"]["additions"].take().as_str().unwrap()).unwrap();
        (body["req_params"].take(), additions)
    };
    assert_eq!(parameters(sent[1].json.clone()), parameters(super::recorded_body(speech)));

    assert_has(&bench.replay("speech", "service_error_looks_like_success").await["error"], "45000000: denied");
    bench.cloud.on(SPEECH, |_| Answer::bytes(r#"{"code":0,"data":"AAEC"}"#));
    assert_has(&bench.call("text_to_speech", json!({"text": "hi"})).await["error"], "cut off");
}

#[tokio::test]
async fn input_files_are_bounded() {
    let bench = bench(Provider::Volcengine).await;
    for (name, size, copies, reason) in
        [("huge.png", 11 << 20, 1, "larger than 10"), ("big.png", 7 << 20, 10, "takes 64")]
    {
        let arguments = json!({"tasks": [{"prompt": "mix", "image": vec![name; copies]}]});
        let attachments = vec![Attachment { name: name.into(), media_type: String::new(), data: vec![0; size].into() }];
        let request = Bench::request("veadk_tool:image_generate", "image_generate", arguments);
        assert_has(&bench.result(StartRun { attachments, ..request }).await["error"], reason);
    }
    assert!(bench.cloud.requests().is_empty());
}
