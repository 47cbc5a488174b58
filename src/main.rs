fn main() -> std::process::ExitCode {
    handoff::Builder::new().run()
}
