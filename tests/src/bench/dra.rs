//! What DRA costs a pod, beside the device plugin.

use std::{
    env,
    process::ExitCode,
    time::{Duration, Instant},
};

use railkeeper_core::{
    allocation::{Allocator, Evidence, Layout},
    machine::builder,
    pool::{Api, Mode, Pool},
};
use railkeeper_device_plugin::{
    Desk,
    dra::{
        CdiFolder,
        server::{
            Driver,
            wire::{
                Claims, claims::Claim, dra_plugin_client::DraPluginClient, dra_plugin_server::DraPluginServer,
            },
        },
    },
    kubelet::dial,
};
use railkeeper_tests::{
    cluster,
    lab::{self, NODES},
    pod::{HEAVY, Pod},
};
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;

use crate::{Row, quantile, under};

/// The argument with which this program runs itself in the lab's namespace, where the API server is.
pub const PREPARE: &str = "dra-prepare";
const PODS: usize = 7;
const CALLS: usize = 2000;

pub fn run() -> Vec<Row> {
    cluster::reset();
    let by_limit = median_start(&Pod::new("job", HEAVY));
    cluster::use_dra();
    let pod = Pod::claiming("job", &["heavy"]).on(NODES[0]);
    let by_claim = median_start(&pod);

    pod.start();
    let program = env::current_exe().unwrap();
    let prepare = lab::lab(&["run", program.to_str().unwrap(), PREPARE], "").output().parse().unwrap();
    cluster::reset();
    vec![
        Row {
            case: format!("pod created to running, by claim against by limit, median of {PODS}"),
            unit: "s",
            ours: by_claim,
            baseline: Some(by_limit),
            goal: String::new(),
            met: None,
        },
        under("prepare, on this host with the real API server, p99", "ms", prepare, 5.0),
    ]
}

fn median_start(pod: &Pod) -> f64 {
    let manifest = pod.clone().on(NODES[0]).manifest.to_string();
    let script =
        "kubectl create -f - && kubectl wait pod/job --for=jsonpath={.status.phase}=Running --timeout=180s";
    let time = |_| {
        let start = Instant::now();
        lab::lab(&["run", "sh", "-c", script], &manifest).output();
        let seconds = start.elapsed().as_secs_f64();
        pod.delete();
        seconds
    };
    quantile(&(0..PODS).map(time).collect::<Vec<_>>(), 0.5)
}

/// Prepares and unprepares the one claim that there is, with a driver of its own, and prints the p99 in ms.
#[tokio::main(worker_threads = 2)]
pub async fn time_prepare() -> ExitCode {
    let claim = cluster::get("resourceclaims")["items"][0]["metadata"].take();
    let field = |name: &str| claim[name].as_str().unwrap().to_owned();
    let claims = Claims {
        claims: vec![Claim { namespace: field("namespace"), uid: field("uid"), name: field("name") }],
    };

    let pools = [Pool { api: Api::Dra, ..Pool::new("heavy", Mode::Isolated) }];
    let mut allocator = Allocator {
        layout: Layout::new(builder::inventory(&builder::lab()), &pools),
        ..Allocator::default()
    };
    allocator.observe(&Evidence { assignments: Some(Vec::new()), ..Evidence::default() }, Duration::ZERO);
    // A node's CDI folder is in memory too.
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let driver = Driver {
        client: kube::Client::try_default().await.unwrap(),
        node: NODES[0].to_owned(),
        cdi: CdiFolder::open(folder.path().to_owned(), &mut allocator.ledger.bookings),
        desk: Desk::new(allocator),
    };
    let path = folder.path().join("dra.sock");
    let incoming = UnixListenerStream::new(UnixListener::bind(&path).unwrap());
    tokio::spawn(
        tonic::transport::Server::builder().serve_with_incoming(DraPluginServer::new(driver), incoming),
    );
    let mut kubelet = DraPluginClient::new(dial(&path).await.unwrap());

    let mut times = Vec::new();
    for _ in 0..CALLS {
        let start = Instant::now();
        let prepared = kubelet.node_prepare_resources(claims.clone()).await.unwrap().into_inner();
        times.push(start.elapsed().as_secs_f64() * 1e3);
        assert_eq!(prepared.by_uid[&field("uid")].error, "");
        kubelet.node_unprepare_resources(claims.clone()).await.unwrap();
    }
    println!("{}", quantile(&times, 0.99));
    ExitCode::SUCCESS
}
