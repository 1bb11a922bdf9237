//! Deleting the benchmarks whose `expireAfter` has passed.

use std::convert::Infallible;

use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Preconditions},
    core::DeserializeGuard,
};
use railkeeper_crds::{RailBenchmark, mirror::Mirror, retry::Retry};
use tokio::time::sleep;

fn expires_at(benchmark: &RailBenchmark) -> Option<Timestamp> {
    let ended = benchmark.status.as_ref().filter(|_| benchmark.is_complete())?.completion_time.as_ref()?;
    ended.0.checked_add(benchmark.spec.expire_after?.0).ok()
}

pub async fn run(
    api: Api<DeserializeGuard<RailBenchmark>>,
    mut benchmarks: Mirror<DeserializeGuard<RailBenchmark>>,
) -> Infallible {
    let mut retry = Retry::default();
    loop {
        let (now, mut next, mut all_deleted) = (Timestamp::now(), None, true);
        for benchmark in benchmarks.all() {
            match benchmark.0.as_ref().ok().and_then(expires_at) {
                Some(at) if at <= now => {
                    // One that has just been edited runs again.
                    let unchanged = Preconditions {
                        resource_version: benchmark.resource_version(),
                        uid: benchmark.uid(),
                    };
                    if let Err(error) = api
                        .delete_opt(&benchmark.name_any(), &DeleteParams::default().preconditions(unchanged))
                        .await
                    {
                        tracing::warn!(
                            "cannot delete RailBenchmark {}, which has expired: {error}",
                            benchmark.name_any()
                        );
                        all_deleted = false;
                    }
                }
                at => next = next.into_iter().chain(at).min(),
            }
        }
        retry.note(all_deleted);
        tokio::select! {
            () = benchmarks.changed() => {}
            () = retry.due() => {}
            () = sleep(next.map_or_else(Default::default, |at| now.duration_until(at).unsigned_abs())), if next.is_some() => {}
        }
    }
}
