use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use super::*;
use crate::support::{port::quiet_port, proxy::Proxy, server::closed_address};

#[tokio::test]
async fn approvals_go_to_a_server_in_the_request() {
    let model = Model::script([load_skill(), Reply::text("I could not.")]).await;
    let server = with_skill(setup(&model)).start().await;
    let url = format!("http://{}/", server.address);
    let client = with_skill(Server::setup());

    let output = client
        .cli(["run", "Go", "--blueprint", "noter.yaml", "--server", &url, "--require-approval", "load_skill"])
        .await;
    assert_eq!(output.answer(), "I could not.\n");
    assert!(model.request(1).mentions("there is no terminal"));
    assert!(!client.path("store.db").exists());
}

#[tokio::test]
async fn a_server_that_is_not_there_fails_at_once() {
    let address = closed_address().to_string();
    Server::setup().cli(["run", "Go", "--server", &address]).await.assert_fails(&["cannot connect to", &address]);
}

#[tokio::test]
async fn a_run_outlives_its_server_with_no_event_repeated() {
    let model = Model::script([Reply::text("Not a fault."), Reply::hang(), Reply::text("Glad to help.")]).await;
    let setup = setup(&model).file("team.yaml", SUPPORT_TEAM).env("HANDOFF_LEASE_TIME", "1s");
    let address = format!("127.0.0.1:{}", quiet_port());
    let mut server = setup.clone().flag("--listen", &address).start().await;
    let command = Background::start(&setup, &["run", "Go", "--blueprint", "team.yaml", "--json", "--server", &address]);
    model.wait_for(2).await;
    server.restart().await;

    let output = command.finish().await;
    assert!(output.stderr.contains("trying to resume"), "{output:#?}");
    let events = output.events();
    assert_eq!(events.last().unwrap()["runFinished"]["output"], "Glad to help.");
    let sequences = events.iter().map(|event| event["sequence"].as_str().unwrap().parse::<u64>().unwrap());
    assert!(sequences.is_sorted_by(|earlier, later| earlier < later));
    assert_eq!(model.count(), 3);
}

#[tokio::test]
async fn a_stream_that_falls_silent_is_resumed() {
    let model = Model::script([Reply::hang()]).await;
    let setup = setup(&model).envs([("HANDOFF_SILENCE_TIMEOUT", "2s"), ("HANDOFF_RECONNECT_TIMEOUT", "1s")]);
    let mut server = setup.clone().env("HANDOFF_HEARTBEAT", "100ms").start().await;
    let command = Background::start(&setup, &["run", "Go", "--blueprint", "solo.yaml", "--server", &server.address]);
    model.wait_for(1).await;
    server.signal(Signal::STOP);
    command.finish().await.assert_fails(&["trying to resume", "fell silent", "HANDOFF_RECONNECT_TIMEOUT"]);
}

#[tokio::test]
async fn a_proxys_bad_gateway_is_worth_another_try() {
    let model = Model::start(|_| Reply::text("Hello.")).await;
    let server = setup(&model).start().await;
    let proxy = Proxy::start(&[&server.address, &closed_address().to_string()]).await;
    // The proxy sends every other call to the server that is down.
    for _ in 0..2 {
        assert_eq!(server.setup.cli(["run", "Go", "--server", &proxy.address]).await.stdout, "Hello.\n");
    }
}

#[tokio::test]
async fn resuming_is_given_up_in_the_end() {
    let model = Model::script([Reply::hang()]).await;
    let mut server = setup(&model).env("HANDOFF_RECONNECT_TIMEOUT", "300ms").start().await;
    let command = Background::start(&server.setup, &["run", "Go", "--session", "talk", "--server", &server.address]);
    model.wait_for(1).await;
    server.kill();
    command.finish().await.assert_fails(&["in session talk", "HANDOFF_RECONNECT_TIMEOUT"]);
}

#[tokio::test]
async fn a_token_or_a_client_certificate_lets_the_command_in_over_tls() {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let certified = |setup: Setup, name: &str| {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
        setup.file("ca.pem", authority.pem()).file("cert.pem", certificate.pem()).file("key.pem", key.serialize_pem())
    };
    let (model, token) = (Model::start(|_| Reply::text("Hello.")).await, "a-token-of-enough-length");
    let server = certified(setup(&model), "127.0.0.1").file("tokens", format!("acme {token}\n")).envs([
        ("HANDOFF_TLS_CERT", "cert.pem"),
        ("HANDOFF_TLS_KEY", "key.pem"),
        ("HANDOFF_TLS_CLIENT_CA", "ca.pem"),
        ("HANDOFF_TOKENS_FILE", "tokens"),
    ]);
    let server = server.start().await;
    let client = certified(Server::setup(), "ada.example");
    let run = async |address: &str, variables: &[(&str, &str)]| {
        client.clone().envs(variables.iter().copied()).cli(["run", "Hi", "--server", address]).await
    };
    let (address, url) = (&server.address, format!("https://{}", server.address));
    let [trust, bearer, certificate, key] = [
        ("HANDOFF_SERVER_CA", "ca.pem"),
        ("HANDOFF_TOKEN", token),
        ("HANDOFF_CLIENT_CERT", "cert.pem"),
        ("HANDOFF_CLIENT_KEY", "key.pem"),
    ];

    assert_eq!(run(&url, &[trust, bearer]).await.answer(), "Hello.\n");
    assert_eq!(run(address, &[trust, certificate, key]).await.answer(), "Hello.\n");
    run(&url, &[trust]).await.assert_fails(&["HANDOFF_TOKEN"]);
    run(&url, &[trust, certificate]).await.assert_fails(&["HANDOFF_CLIENT_KEY"]);
    run(&url, &[bearer]).await.assert_fails(&["cannot connect"]);
    run(address, &[bearer]).await.assert_fails(&["https://"]);
    assert_eq!(model.count(), 2);
}
