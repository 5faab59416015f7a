//! The standard health service, for the daemon as a whole and for each circuit.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::Health;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::daemon::state::{Daemon, Phase};
use crate::proto::proving_engine_server::SERVICE_NAME;

const WATCH_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Service(pub Arc<Daemon>);

fn status(daemon: &Daemon, service: &str) -> ServingStatus {
    let serves = match (service, service.parse()) {
        ("" | SERVICE_NAME, _) => daemon.health().is_ok(),
        (_, Ok(circuit)) => daemon.phase() != Phase::Stopping && daemon.prover.can_prove(circuit),
        (_, Err(_)) => return ServingStatus::ServiceUnknown,
    };
    if serves { ServingStatus::Serving } else { ServingStatus::NotServing }
}

#[tonic::async_trait]
impl Health for Service {
    type WatchStream = BoxStream<'static, tonic::Result<HealthCheckResponse>>;

    async fn check(
        &self,
        call: Request<HealthCheckRequest>,
    ) -> tonic::Result<Response<HealthCheckResponse>> {
        match status(&self.0, &call.get_ref().service) {
            ServingStatus::ServiceUnknown => Err(Status::not_found(format!(
                "expected no service, {SERVICE_NAME}, or a circuit such as porep-32g"
            ))),
            status => Ok(HealthCheckResponse { status: status.into() }.into()),
        }
    }

    async fn watch(
        &self,
        call: Request<HealthCheckRequest>,
    ) -> tonic::Result<Response<Self::WatchStream>> {
        let start = (self.0.clone(), call.into_inner().service, None);
        let changes = stream::unfold(start, async |(daemon, service, last)| {
            loop {
                let now = status(&daemon, &service);
                if Some(now) != last {
                    let change = HealthCheckResponse { status: now.into() };
                    return Some((Ok(change), (daemon, service, Some(now))));
                }
                tokio::time::sleep(WATCH_INTERVAL).await;
            }
        });
        Ok(changes.boxed().into())
    }
}
