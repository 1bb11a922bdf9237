//! `make demo`: shows railkeeper at work in the running lab.

use railkeeper_tests::{
    cluster, lab,
    placement::{self, Job},
};

const WORTH_IT: f64 = 1.9;

fn heading(text: &str) {
    println!("\n== {text}");
}

fn show(script: &str) {
    println!("$ {script}");
    assert!(lab::command(&["run", "sh", "-c", script]).status().unwrap().success(), "`{script}` failed");
}

fn measure(jobs: &[Job; 2]) -> Vec<f64> {
    println!("Running ib_write_bw in both jobs at once, on {} and {} ...", jobs[0].device, jobs[1].device);
    placement::rates(jobs.each_ref())
}

fn main() {
    heading("The hardware is emulated");
    println!(
        "Two QEMU nodes have four Soft-RoCE NICs each, two behind each PCIe switch. A switch's uplink carries"
    );
    println!("20 Mb/s, as much as one NIC. Kubernetes, the kernel's verbs and the traffic are real.");
    cluster::reset();
    show("railkeeper topo --node node-1");

    heading("A benchmark measures each rail alone, then rails together");
    show("kubectl apply -f examples/benchmark-qualify.yaml");
    let mut last = String::new();
    while !last.starts_with("Complete") {
        last = lab::eventually("the benchmark moves on", || {
            let now = lab::run(
                "kubectl get railbenchmark qualify -o jsonpath='{.status.phase}: {.status.message}'",
            );
            (now != last && now != ":").then_some(now)
        });
        println!("  {last}");
    }
    show("railkeeper report qualify");

    heading("Two heavy jobs on neighbouring NICs, as a topology-blind plugin may place them");
    println!("Starting their pods ...");
    let blind_jobs = placement::on_nics([0, 1]);
    let blind = measure(&blind_jobs);

    heading("The same two jobs, each asking for one railkeeper.dev/heavy");
    println!("Starting their pods ...");
    let jobs = placement::by_railkeeper();
    let placed = measure(&jobs);
    show("railkeeper nodes node-1");
    lab::run("kubectl delete pods --all --wait=false");

    heading("Measured rates, on emulated hardware");
    println!("{:7}{:22}{:22}gain", "job", "topology-blind", "with railkeeper");
    for (index, name) in ["a", "b"].into_iter().enumerate() {
        let cell =
            |jobs: &[Job; 2], rates: &[f64]| format!("{:.2} Mb/s on {}", rates[index], jobs[index].device);
        let gain = placed[index] / blind[index];
        println!("{name:7}{:22}{:22}{gain:.2}x", cell(&blind_jobs, &blind), cell(&jobs, &placed));
    }
    if placed.iter().zip(&blind).any(|(placed, blind)| placed / blind < WORTH_IT) {
        eprintln!("A job gained less than {WORTH_IT}x. Is something else using this machine's CPUs?");
        std::process::exit(1);
    }
}
