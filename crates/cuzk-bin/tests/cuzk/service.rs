//! A daemon under a stand-in for systemd, which holds its socket and follows its main process.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::os::unix::process::CommandExt;
use std::time::Duration;

use cuzk_bin::proto::GetMetricsRequest;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::support::*;

pub struct Service<'a> {
    home: &'a Home,
    first: Process,
    notifications: tokio::net::UnixDatagram,
    _socket: UnixListener,
    pub main: Pid,
}

impl<'a> Service<'a> {
    /// Starts `./cuzk`, a link to the binary, and waits until it says that it is ready.
    pub async fn start(home: &'a Home, settings: &str, log: File) -> Self {
        let socket = UnixListener::bind(home.path("socket")).unwrap();
        let notifications = UnixDatagram::bind(home.path("notify")).unwrap();
        notifications.set_nonblocking(true).unwrap();
        symlink(cuzk(), home.path("cuzk")).unwrap();
        home.configure(settings);
        let mut command = home.command("sh");
        let script = "LISTEN_PID=$$ LISTEN_FDS=1 exec ./cuzk --config cuzk.toml 3<&0 </dev/null";
        command.args(["-c", script]).env("NOTIFY_SOCKET", home.path("notify")).process_group(0);
        command.stdin(OwnedFd::from(socket.try_clone().unwrap())).stderr(log);
        let first = Process(command.spawn().unwrap());
        let (main, notifications) = (Pid::from_child(&first.0), notifications.try_into().unwrap());
        let mut service = Self { home, first, notifications, _socket: socket, main };
        service.until_ready().await.unwrap();
        service
    }

    /// Reads notifications up to `READY=1`. A status text, if one came, is the error.
    async fn until_ready(&mut self) -> Result<(), String> {
        let (mut message, mut status) = ([0; 4096], String::new());
        loop {
            let next = tokio::time::timeout(
                Duration::from_secs(180),
                self.notifications.recv(&mut message),
            );
            let length = next.await.expect("the daemon did not report").unwrap();
            for line in str::from_utf8(&message[..length]).unwrap().lines() {
                match line.split_once('=').unwrap() {
                    ("MAINPID", pid) => self.main = Pid::from_raw(pid.parse().unwrap()).unwrap(),
                    ("STATUS", text) => status = text.into(),
                    ("READY", _) => return if status.is_empty() { Ok(()) } else { Err(status) },
                    _ => {}
                }
            }
        }
    }

    /// As `systemctl reload` with the shipped unit, and waits for the outcome.
    pub async fn reload(&mut self) -> Result<(), String> {
        kill_process(self.main, Signal::HUP).unwrap();
        self.until_ready().await
    }

    /// Whether the process that was started first has exited, which it must do with 0.
    pub fn first_has_exited(&mut self) -> bool {
        self.first.0.try_wait().unwrap().inspect(|status| assert!(status.success())).is_some()
    }

    pub async fn connect(&self) -> Caller {
        Caller::to(&self.home.socket()).await
    }

    /// A metric of the main process.
    pub async fn metric(&self, name: &str) -> f64 {
        let answer = self.connect().await.0.engine().get_metrics(GetMetricsRequest {}).await;
        metric_in(&answer.unwrap().into_inner().prometheus_text, name)
    }

    pub async fn until_metric(&self, name: &str, value: f64) {
        eventually(name, async || (self.metric(name).await == value).then_some(())).await;
    }
}

impl Drop for Service<'_> {
    fn drop(&mut self) {
        // Every successor is in the first process's group.
        let _ = kill_process_group(Pid::from_child(&self.first.0), Signal::KILL);
    }
}
