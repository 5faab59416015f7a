//! One gRPC call, from its headers to its answer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::{Request, Response};
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tower::ServiceExt;

use super::upload;
use crate::daemon::state::Daemon;

/// A call's extension: who makes it, and until when they wait.
#[derive(Clone, Default)]
pub(super) struct Caller {
    pub name: String,
    pub deadline: Option<Instant>,
}

pub(super) async fn answer(
    (daemon, routes): (Arc<Daemon>, Routes),
    name: String,
    mut call: Request<Body>,
) -> Response<Body> {
    let timeout = call.headers().get("grpc-timeout").and_then(|it| parse_timeout(it.as_bytes()));
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    call.extensions_mut().insert(Caller { name, deadline });
    let answer = async {
        let Ok(answer) = routes.oneshot(upload::admit(&daemon, call).await?).await;
        Ok(answer)
    };
    let answer = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), answer).await;
    let passed = |_| Err(Status::deadline_exceeded("the call's deadline passed"));
    answer.unwrap_or_else(passed).unwrap_or_else(Status::into_http)
}

/// Reads a `grpc-timeout` header: up to eight digits and a unit.
pub(super) fn parse_timeout(header: &[u8]) -> Option<Duration> {
    let (unit, digits) = header.split_last()?;
    let unit = match unit {
        b'H' => Duration::from_secs(3600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(str::from_utf8(digits).ok()?.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_are_read_in_each_unit() {
        for header in ["1H", "60M", "3600S", "3600000m", "3600000000u"] {
            assert_eq!(parse_timeout(header.as_bytes()), Some(Duration::from_secs(3600)));
        }
        assert_eq!(["", "S", "-1S", "1s"].map(|it| parse_timeout(it.as_bytes())), [None; 4]);
    }
}
