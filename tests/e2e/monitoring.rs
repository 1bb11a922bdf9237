//! `top`, the metrics, and the chart's rules and dashboard on a real Prometheus.

use std::collections::BTreeSet;

use railkeeper_core::{allocation::RailState, monitor::Snapshot, rate::Gbps};
use railkeeper_tests::{
    cluster::{self, each},
    engine::{LISTENER, number},
    lab::{self, NODES, eventually},
    pod::{self, Pod},
    prometheus::{Place, Prometheus, WINDOW, chart_file},
    simulated::{self, bytes, count},
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime};

use crate::other_plugins::OtherPlugin;

fn agents() -> Value {
    cluster::get("pods -n railkeeper -l app.kubernetes.io/component=agent")["items"].take()
}

/// Writes until one of the pods is deleted, or for four minutes.
fn send(from: &Pod, to: &Pod, rail: u16) {
    let command = format!("ib_write_bw -d rxe{rail} -x 1 -s 16384 -t 8 -F -D 240 -p {}", 18600 + rail);
    to.exec(&format!("timeout 300 {command} >/dev/null 2>&1 &"));
    from.exec(&format!(
        "timeout 300 sh -c 'until {command} {LISTENER}; do sleep 0.5; done' >/dev/null 2>&1 &"
    ));
}

/// The first rail that `top` shows for the job, once it is as wanted.
#[track_caller]
fn top_until(what: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    eventually(what, || {
        let ran = lab::try_run("railkeeper top -l app=job -o json");
        println!("{}{}", ran.stdout.split_whitespace().collect::<String>(), ran.stderr);
        Some(ran.stdout.parse::<Value>().ok()?["rails"][0].take()).filter(&is_wanted)
    })
}

#[test]
fn top_and_the_alert_both_name_the_neighbour_that_another_plugin_put_on_a_jobs_bridge() {
    cluster::reset();
    let target = |agent: &Value| {
        format!(
            "{}:{}",
            agent["status"]["podIP"].as_str().unwrap(),
            agent["spec"]["containers"][0]["ports"][0]["containerPort"]
        )
    };
    let prometheus = Prometheus::start(Place::Lab, &each(&agents()).iter().map(target).collect::<Vec<_>>());
    cluster::apply_policy(json!({"pools": [
        {"name": "nic", "mode": "Spread", "rails": {"names": ["rxe0"]}},
        {"name": "all", "mode": "Shared", "grant": "AllRails"},
    ]}));
    let _plugin = OtherPlugin::start("rdma/hca", &[("7", "rxe1")]);
    let mut job = Pod::new("job", "railkeeper.dev/nic").on(NODES[0]);
    job.manifest["metadata"]["labels"] = json!({"app": "job"});
    let (noisy, sink) = (Pod::new("noisy", "rdma/hca"), Pod::new("sink", "railkeeper.dev/all").on(NODES[1]));
    pod::start_all([&job, &noisy, &sink]);

    send(&job, &sink, 0);
    let alone = top_until("the job has its rate", |rail| rail["sentGbps"].as_f64() > Some(0.018));
    assert_eq!((&alone["rail"], &alone["cause"]), (&json!("rxe0:1"), &Value::Null));

    send(&noisy, &sink, 1);
    let is_halved = |rail: &Value| rail["cause"]["kind"] == "Neighbour" && number(&rail["sentGbps"]) < 0.012;
    let slowed = top_until("the job is at half speed", is_halved);
    assert_eq!(slowed["cause"]["neighbours"], json!([{"namespace": "default", "name": "noisy"}]));
    eventually("the table says so too", || {
        let ran = lab::try_run("railkeeper top --pod job");
        println!("{}", ran.stdout);
        (ran.code == Some(1) && ran.stdout.contains("goes to pod default/noisy on rxe1:1")).then_some(())
    });

    let is_it = |alert: &Value| {
        alert["labels"]["alertname"] == "RailSlowedByNeighbour" && alert["labels"]["holder_pod"] == "job"
    };
    let alert = eventually("the alert fires", || prometheus.firing().into_iter().find(is_it));
    let description = alert["annotations"]["description"].as_str().unwrap();
    println!("{description}");
    assert!(
        description.contains("goes to pod default/noisy on rxe1:1") && !description.contains("default/job")
    );
    let held = prometheus.query(r#"railkeeper_units_held{node="node-1", pool="nic"}"#);
    assert_eq!(held[0]["value"][1], "1");
    lab::run("kubectl delete pods --all --timeout=180s");
}

/// The first two rails are neighbours, the next two have one holder, and each of the rest has a fault.
fn troubled(node: &mut Snapshot, seconds: f64) {
    node.ready = false;
    let [job, noisy, own, other_own, failed, noise, slow, lossy, pausing, unfit] = &mut node.rails[..] else {
        panic!("the node has ten rails")
    };
    for rail in [job, noisy, own, other_own] {
        rail.counters.sent_bytes = bytes(225.0, seconds);
    }
    failed.state = RailState::Failed;
    noise.counters.errors.insert("symbol_error".to_owned(), (100.0 * seconds) as u64);
    slow.rate = Some(Gbps(200.0));
    lossy.counters.retransmissions = count(50.0, seconds);
    pausing.counters.pauses_sent = count(5000.0, seconds);
    unfit.measured = Some(Gbps(200.0));
}

/// At full rate, with what that brings on a working fabric.
fn busy(node: &mut Snapshot, seconds: f64) {
    let counters = &mut node.rails[0].counters;
    (counters.sent_bytes, counters.pauses_sent) = (bytes(395.0, seconds), count(5000.0, seconds));
    node.rails[1].counters.sent_bytes = bytes(5.0, seconds);
}

#[test]
fn every_alert_fires_for_its_fault_alone_and_every_panel_has_data() {
    let runtime = Runtime::new().unwrap();
    let listen = || runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let listeners = [listen(), listen(), listen()];
    let targets = listeners.each_ref().map(|listener| listener.local_addr().unwrap().to_string());
    let [first, second, _silent] = listeners;
    let holders = ["job", "noisy", "own", "own", "e", "f", "g", "h", "i", "j"];
    runtime.spawn(simulated::serve(first, simulated::snapshot("troubled", &holders), troubled));
    runtime.spawn(simulated::serve(second, simulated::snapshot("sound", &["quote\"\n\\", "b"]), busy));
    let prometheus = Prometheus::start(Place::Loopback, &targets);

    let expected = [
        "RailAgentDown  ",
        "RailFailed troubled mlx5_4:1",
        "RailLinkErrors troubled mlx5_5:1",
        "RailLosingPackets troubled mlx5_7:1",
        "RailMeasuredSlow troubled mlx5_9:1",
        "RailNodeNotReady troubled ",
        "RailPausingSwitch troubled mlx5_8:1",
        "RailPortSlow troubled mlx5_6:1",
        "RailSlowedByNeighbour troubled mlx5_0:1",
        "RailSlowedByNeighbour troubled mlx5_1:1",
    ];
    let mut last = BTreeSet::new();
    let alerts = eventually("just these alerts fire", || {
        let alerts = prometheus.firing();
        let name = |alert: &Value| {
            ["alertname", "node", "rail"]
                .map(|label| alert["labels"][label].as_str().unwrap_or_default())
                .join(" ")
        };
        let firing: BTreeSet<String> = alerts.iter().map(name).collect();
        if firing != last {
            println!("{firing:?}");
        }
        last = firing;
        last.iter().eq(expected).then_some(alerts)
    });
    assert_eq!(chart_file("rules.yaml").matches("- alert:").count(), expected.len() - 1);
    let annotations: String = alerts.iter().map(|alert| alert["annotations"].to_string()).collect();
    assert!(!annotations.contains("<error") && !annotations.contains("<no value>"), "{annotations}");
    assert!(annotations.contains("goes to pod team/noisy on mlx5_1:1"), "{annotations}");
    let named = prometheus.query(r#"railkeeper_rail_holder{node="sound", rail="mlx5_0:1"}"#);
    assert_eq!(named[0]["metric"]["holder_pod"], "quote\"\n\\");

    let dashboard: Value = chart_file("dashboard.json").parse().unwrap();
    let filled = |query: &str| {
        let query = query.replace("$__rate_interval", WINDOW);
        ["$node", "$namespace", "$pod"].iter().fold(query, |query, variable| query.replace(variable, ".*"))
    };
    for target in each(&dashboard["panels"]).iter().flat_map(|panel| each(&panel["targets"])) {
        let query = filled(target["expr"].as_str().unwrap());
        assert!(!prometheus.query(&query).is_empty(), "no data for {query}");
    }
    for variable in &each(&dashboard["templating"]["list"])[1..] {
        let call = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
        let (series, label) = call.trim_end_matches(')').rsplit_once(", ").unwrap();
        let values =
            prometheus.ask(&format!("label/{label}/values"), &[format!("match[]={}", filled(series))]);
        assert!(!each(&values).is_empty(), "no values for {variable}");
    }
}

#[test]
fn the_charts_monitors_select_the_agents_port_and_its_rules_are_the_tested_ones() {
    let render = |values: &str| {
        let text =
            lab::run(&format!("helm template charts/railkeeper -s templates/monitoring.yaml --set {values}"));
        serde_saphyr::from_multiple::<Value>(&text).unwrap()
    };
    let selects = |selector: &Value, object: &Value| {
        selector.as_object().unwrap().iter().all(|(name, value)| object["metadata"]["labels"][name] == *value)
    };
    let agent = agents()[0].take();
    let port = &agent["spec"]["containers"][0]["ports"][0];
    assert_eq!(cluster::condition(&agent, "Ready")["status"], "True");

    let objects = render(
        "monitoring.podMonitor=true,monitoring.rules=true,monitoring.dashboard=true,monitoring.labels.release=kps",
    );
    let of_kind =
        |objects: &[Value], kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap().clone();
    let monitor = of_kind(&objects, "PodMonitor");
    assert!(selects(&monitor["spec"]["selector"]["matchLabels"], &agent));
    assert_eq!(
        (&monitor["spec"]["podMetricsEndpoints"][0]["port"], &monitor["metadata"]["labels"]["release"]),
        (&port["name"], &json!("kps"))
    );
    assert_eq!(
        of_kind(&objects, "PrometheusRule")["spec"],
        serde_saphyr::from_str::<Value>(&chart_file("rules.yaml")).unwrap()
    );
    assert_eq!(of_kind(&objects, "ConfigMap")["data"]["railkeeper.json"], chart_file("dashboard.json"));

    let objects = render("monitoring.serviceMonitor=true");
    let (service, monitor) = (of_kind(&objects, "Service"), of_kind(&objects, "ServiceMonitor"));
    assert!(
        selects(&service["spec"]["selector"], &agent)
            && selects(&monitor["spec"]["selector"]["matchLabels"], &service)
    );
    assert_eq!(service["spec"]["ports"][0]["targetPort"], port["name"]);
    assert_eq!(service["spec"]["ports"][0]["name"], monitor["spec"]["endpoints"][0]["port"]);
}

#[test]
fn top_says_what_it_cannot_find() {
    for (arguments, says) in [
        ("-l app=nothing", "no running pod in namespace default matches app=nothing"),
        ("node-77", "has no agent on node-77"),
        ("--agent-namespace default", "give --agent-namespace"),
    ] {
        let ran = lab::try_run(&format!("railkeeper top {arguments}"));
        assert!(ran.code == Some(2) && ran.stderr.contains(says), "{ran:#?}");
    }
    let ran = lab::try_run("railkeeper top node-1 node-77");
    let is_partial =
        ran.stdout.contains("rxe3:1") && ran.stdout.contains("node-77 is left out: it has no agent");
    assert!(ran.code == Some(1) && is_partial, "{ran:#?}");
}
