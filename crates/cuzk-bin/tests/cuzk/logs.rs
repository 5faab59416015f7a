//! A log that cannot be written.

use std::fs::File;
use std::os::fd::OwnedFd;

use cuzk_pce::filecoin::{Kind, Request};
use rustix::process::{Signal, kill_process};

use crate::service::Service;
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_full_disk_a_closed_pipe_and_an_unread_pipe_cost_only_lines() {
    let ((_, closed), (_reader, unread)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    let full = File::options().write(true).open("/dev/full").unwrap();
    // It takes over 4096 lines to fill the pipe and the queue before it.
    for (log, calls) in
        [(full, 1), (OwnedFd::from(closed).into(), 1), (OwnedFd::from(unread).into(), 2500)]
    {
        let home = Home::with(&[WINDOW]);
        let mut service = Service::start(&home, "keep_failed = 0", log).await;
        let (caller, request) = (service.connect().await, sample(WINDOW, 1));
        for _ in 0..calls {
            assert_says(
                &caller.prove("", &Request::new(Kind::Snap)).await.error_message,
                "missing",
            );
        }
        assert_proves(&request, &caller.prove("", &request).await);
        assert!(service.metric("cuzk_log_lines_dropped_total").await > 0.0);
        assert_eq!(service.metric("cuzk_queue_depth").await, 0.0);
        kill_process(service.main, Signal::TERM).unwrap();
        eventually("it exits", async || service.first_has_exited().then_some(())).await;
    }
}
