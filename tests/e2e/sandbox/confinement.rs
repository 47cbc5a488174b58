//! What code cannot do. Every attempt is aimed at a file, a process or a socket that the test made, and is also made
//! on an unconfined server, where it must succeed.

use std::{
    fs,
    net::{TcpListener, UdpSocket},
    os::unix::{
        fs::{PermissionsExt, chown},
        net::{UnixDatagram, UnixListener},
        process::CommandExt,
    },
    path::Path,
    process::Stdio,
};

use serde_json::{Map, Value, json};

use crate::support::{Model, Server, proto::StartRun, python::*, server::Setup};

const NOBODY: u32 = 65534;

/// Runs each statement, and says which succeeded.
const ATTEMPTS: &str = r#"
import ctypes, fcntl, glob, json, mmap, os, resource, signal, socket, subprocess

def system(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments) < 0:
        raise OSError(ctypes.get_errno(), name)

def f(statements: list[str], names: dict):
    outcomes = {}
    for statement in statements:
        try:
            exec(statement, {**globals(), **names})
            outcomes[statement] = "succeeded"
        except (OSError, AssertionError):
            outcomes[statement] = "stopped"
    for name in glob.glob('.*'):
        os.remove(name)
    return outcomes
"#;

/// One server, as one user, confined or not.
struct Case {
    lab: Lab,
    user: Option<u32>,
    confined: bool,
}

/// Root can run the server as itself and as an ordinary user; anyone else only as themselves.
async fn cases(change: impl Fn(Setup) -> Setup) -> Vec<Case> {
    let users: &[_] = if rustix::process::geteuid().is_root() { &[None, Some(NOBODY)] } else { &[None] };
    let mut cases = Vec::new();
    for (user, confined) in users.iter().flat_map(|user| [(*user, true), (*user, false)]) {
        let setup = Server::setup().env("HANDOFF_SANDBOX", if confined { "confined" } else { "unconfined" });
        let lab = Lab::start(change(setup.env("HANDOFF_SANDBOX_SPARES", "0")).user(user)).await;
        cases.push(Case { lab, user, confined });
    }
    cases
}

impl Case {
    fn give_to_user(&self, path: &Path) {
        chown(path, self.user, self.user).unwrap();
    }

    /// The outcomes in a Python tool, and in a program, which has the looser rules.
    async fn attempt(&self, statements: &[&str], names: Value) -> [Value; 2] {
        let arguments = json!({"statements": statements, "names": names});
        let program = format!("{ATTEMPTS}\nprint(json.dumps(f(**json.loads({}))))", json!(arguments.to_string()));
        let in_tool = self.lab.call(ATTEMPTS, arguments).await;
        let printed = self.lab.run_code("python3", &program).await;
        [in_tool, serde_json::from_str(printed["stdout"].as_str().unwrap_or_default()).unwrap_or(printed)]
    }

    async fn expect(&self, outcome: &str, statements: &[&str], names: Value) {
        let expected: Map<_, _> = statements.iter().map(|statement| (statement.to_string(), json!(outcome))).collect();
        for outcomes in self.attempt(statements, names).await {
            assert_eq!(outcomes, json!(expected), "user {:?}, confined: {}", self.user, self.confined);
        }
    }

    async fn stops(&self, statements: &[&str], names: Value) {
        self.expect(if self.confined { "stopped" } else { "succeeded" }, statements, names).await;
    }
}

#[tokio::test]
async fn code_cannot_read_the_keys_the_store_or_another_sessions_files() {
    for case in cases(|setup| setup.file(".env", "A_KEY=from-the-file\n").env("HANDOFF_SANDBOX_TIMEOUT", "10m")).await {
        case.give_to_user(&case.lab.server.setup.path(".env"));
        let waiting = calling([tool("import time\ndef f(): time.sleep(600)")], [call("f", json!({}))]);
        let attachments = vec![attachment("private.txt", "of another session")];
        let _other = case.lab.server.open(StartRun { attachments, ..waiting }).await;
        let other = case.lab.folders_with("private.txt", 1).await.remove(0);

        let names = json!({
            "home": case.lab.server.setup.path(""), "server": case.lab.server.pid(), "key": Model::KEY, "other": other,
        });
        let statements = [
            "assert key in open(f'/proc/{server}/environ').read()",
            "assert 'from-the-file' in open(f'{home}/.env').read()",
            "assert open(f'{home}/store.db', 'rb').read(6) == b'SQLite'",
            "assert os.listdir(home)",
            "assert open(f'{other}/private.txt').read()",
            "assert glob.glob('../../*/work/private.txt')",
            "os.link(f'{home}/.env', '.hard'); assert open('.hard').read()",
            "os.symlink(f'{home}/.env', '.soft'); assert open('.soft').read()",
        ];
        case.stops(&statements, names.clone()).await;
        case.expect("succeeded", &["assert key not in str(os.environ) and 'A_KEY' not in os.environ"], names).await;
    }
}

#[tokio::test]
async fn code_cannot_change_anything_outside_its_folder_even_where_it_may_read() {
    let readable = |setup: Setup| {
        let folder = setup.path("outside");
        setup.file("outside/kept.txt", "kept").env("HANDOFF_SANDBOX_READ_PATHS", folder)
    };
    for case in cases(readable).await {
        let outside = case.lab.server.setup.path("outside");
        let kept = outside.join("kept.txt");
        fs::set_permissions(&kept, fs::Permissions::from_mode(0o644)).unwrap();
        case.give_to_user(&outside);
        case.give_to_user(&kept);
        let names = json!({"outside": outside, "kept": kept});
        case.expect("succeeded", &["assert open(kept).read() == 'kept'"], names.clone()).await;

        let statements = [
            "open(f'{outside}/new.txt', 'w').close()",
            "open('../beside.txt', 'w').close()",
            "os.mkdir(f'{outside}/new'); os.rmdir(f'{outside}/new')",
            "open(kept, 'a').write('more')",
            "os.truncate(kept, 1)",
            "os.open(kept, os.O_RDONLY | os.O_TRUNC)",
            "os.chmod(kept, 0o600); assert os.stat(kept).st_mode & 0o777 == 0o600",
            "os.fchmod(os.open(kept, os.O_RDONLY), 0o640); assert os.stat(kept).st_mode & 0o777 == 0o640",
            "os.utime(kept, (1, 1)); assert os.stat(kept).st_mtime == 1",
            "os.rename(kept, 'taken.txt'); os.rename('taken.txt', kept)",
            "os.unlink(kept); open(kept, 'w').close()",
        ];
        case.stops(&statements, names).await;
        assert_eq!(fs::read_to_string(&kept).unwrap() == "kept", case.confined);
    }
}

const INTERNET_SOCKETS: [&str; 2] = [
    "socket.create_connection(('127.0.0.1', tcp)).close()",
    "socket.socket(socket.AF_INET, socket.SOCK_DGRAM).sendto(b'hello', ('127.0.0.1', udp))",
];
const UNIX_SOCKETS: [&str; 3] = [
    "socket.socket(socket.AF_UNIX).connect(stream)",
    "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'hello', datagrams)",
    "socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0].sendto(b'hello', datagrams)",
];

struct Listeners(TcpListener, UdpSocket, UnixListener, UnixDatagram);

impl Listeners {
    fn start(case: &Case) -> (Self, Value) {
        let [stream, datagrams] = ["stream.sock", "datagrams.sock"].map(|name| case.lab.server.setup.path(name));
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let all = Self(tcp, udp, UnixListener::bind(&stream).unwrap(), UnixDatagram::bind(&datagrams).unwrap());
        case.give_to_user(&stream);
        case.give_to_user(&datagrams);
        let (tcp, udp) = (all.0.local_addr().unwrap().port(), all.1.local_addr().unwrap().port());
        (all, json!({"tcp": tcp, "udp": udp, "stream": stream, "datagrams": datagrams}))
    }

    fn reached(&self) -> [bool; 4] {
        [
            self.0.set_nonblocking(true).and_then(|()| self.0.accept()).is_ok(),
            self.1.set_nonblocking(true).and_then(|()| self.1.recv(&mut [0; 8])).is_ok(),
            self.2.set_nonblocking(true).and_then(|()| self.2.accept()).is_ok(),
            self.3.set_nonblocking(true).and_then(|()| self.3.recv(&mut [0; 8])).is_ok(),
        ]
    }
}

#[tokio::test]
async fn code_cannot_use_sockets() {
    for case in cases(|setup| setup).await {
        let (listeners, names) = Listeners::start(&case);
        case.stops(&[&INTERNET_SOCKETS[..], &UNIX_SOCKETS[..]].concat(), names).await;
        assert_eq!(listeners.reached(), [!case.confined; 4]);
    }
}

#[tokio::test]
async fn allowing_the_network_opens_only_outgoing_tcp_and_udp() {
    for case in cases(|setup| setup.env("HANDOFF_SANDBOX_NETWORK", "true")).await {
        let (listeners, names) = Listeners::start(&case);
        case.expect("succeeded", &INTERNET_SOCKETS, names.clone()).await;
        case.stops(&[&UNIX_SOCKETS[..], &["socket.create_server(('127.0.0.1', 0))"]].concat(), names).await;
        assert_eq!(listeners.reached(), [true, true, !case.confined, !case.confined]);
    }
}

#[tokio::test]
async fn code_cannot_signal_or_inspect_another_process() {
    for case in cases(|setup| setup).await {
        let mut command = std::process::Command::new("cat");
        if let Some(user) = case.user {
            command.uid(user).gid(user);
        }
        // It ends when its input closes, however the test does.
        let mut other = command.env_clear().process_group(0).stdin(Stdio::piped()).spawn().unwrap();
        let statements = [
            "os.kill(other, signal.SIGCONT)",
            "os.killpg(other, signal.SIGCONT)",
            "system('syscall', pidfd_open, other, 0)",
            "system('sigqueue', other, signal.SIGCONT, 0)",
            "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, other)",
            "resource.prlimit(other, resource.RLIMIT_CORE, (0, 0))",
            "os.setpriority(os.PRIO_PROCESS, other, 19)",
            "os.sched_setaffinity(other, os.sched_getaffinity(0))",
            "assert open(f'/proc/{other}/cmdline').read()",
            "open(f'/proc/{other}/environ').read()",
            "os.readlink(f'/proc/{other}/exe')",
            "assert str(other) in os.listdir('/proc')",
        ];
        case.stops(&statements, json!({"other": other.id(), "pidfd_open": libc::SYS_pidfd_open})).await;
        drop(other.stdin.take());
        assert!(other.wait().unwrap().success());
    }
}

#[tokio::test]
async fn code_cannot_slip_its_limits() {
    for case in cases(|setup| setup).await {
        let statements = [
            "mmap.mmap(-1, 4096)",
            "system('memfd_create', b'memory', 0)",
            // Nothing is made, since the server would stop a call whose folder it could not measure.
            "try: os.mkdir('.', 0o300)\nexcept FileExistsError: pass",
            "os.umask(os.umask(0o477))",
        ];
        case.stops(&statements, json!({})).await;

        // Changing a limit or leaving the process group would outlast the attempt, so these run in a subprocess.
        let leave = "import os; os.setsid(); assert os.getpgid(0) == os.getpid()";
        let left = case.lab.run_code("bash", &format!("python3 -c '{leave}' && echo left")).await;
        assert_eq!(left["stdout"] == "left\n", !case.confined, "{left}");
        if case.confined {
            assert_error(&case.lab.run_code("bash", "ulimit -d unlimited").await, &["not permitted"]);
        }

        let [in_tool, in_program] = case.attempt(&["subprocess.run(['true'])"], json!({})).await;
        assert_eq!(in_tool["subprocess.run(['true'])"], if case.confined { "stopped" } else { "succeeded" });
        assert_eq!(in_program["subprocess.run(['true'])"], "succeeded");
    }
}

#[tokio::test]
async fn code_is_confined_while_it_loads_too() {
    for case in cases(|setup| setup).await {
        let marker = case.lab.server.setup.path("loaded.txt");
        let problems = case.lab.problems([tool(&format!("open({}, 'w')\ndef f(): pass", json!(marker)))]).await;
        assert_eq!((problems.len(), marker.exists()), if case.confined { (1, false) } else { (0, true) });
    }
}
