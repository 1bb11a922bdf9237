//! The invariant, judged from the nodes' `/proc` and `/sys` alone. It asks neither railkeeper nor Kubernetes.

use std::collections::{BTreeMap, BTreeSet};

use railkeeper_tests::lab;

/// Prints the boot's ID, and then a line for each process that has an exclusive pool's variables: its pod's
/// cgroup, its job's name, its pool, and for each device node that it has, the netdev that the kernel maps it to.
///
/// The processes are listed before any is read. So two that both get a line were alive at the same moment.
const LOOK: &str = r#"
read -r boot </proc/sys/kernel/random/boot_id; echo "$boot"
shopt -s nullglob
declare -A netdevs
for verbs in /sys/class/infiniband_verbs/uverbs*; do
    read -r device <"$verbs/ibdev" && read -r "netdevs[${verbs##*/}]" <"/sys/class/infiniband/$device/parent"
done 2>/dev/null
for environ in $(grep -lsaz '^RAILKEEPER_.*_CPUS=' /proc/[0-9]*/environ); do
    process=${environ%/*} job=- pool= rails=
    mapfile -d '' variables <"$environ" || continue
    for variable in "${variables[@]}"; do
        case $variable in
        JOB=*) job=${variable#*=} ;;
        RAILKEEPER_*_CPUS=*) pool=${variable#*_}; pool=${pool%%_CPUS=*} ;;
        esac
    done
    for node in "$process"/root/dev/infiniband/uverbs*; do rails+=" ${netdevs[${node##*/}]}"; done
    read -r cgroup <"$process/cgroup" && [[ $pool && $cgroup =~ /pod[^/]+ ]] && echo "$BASH_REMATCH $job $pool$rails"
done 2>/dev/null
true
"#;

/// The one pool of the run's policies that is not Isolated.
const SPREAD: &str = "NICS";

#[derive(Debug)]
struct Holder {
    job: String,
    is_isolated: bool,
    rails: BTreeSet<u8>,
}

#[derive(Debug)]
pub struct Sight {
    boot: String,
    /// By pod.
    holders: BTreeMap<String, Holder>,
}

impl Sight {
    /// `None` while the node is down.
    pub fn of(node: &str) -> Option<Self> {
        let ran = lab::lab(&["on", node, "bash", "-c", LOOK], "");
        ran.succeeded().then(|| Self::parse(&ran.stdout))
    }

    fn parse(text: &str) -> Self {
        let mut lines = text.lines();
        let boot = lines.next().unwrap().to_owned();
        let mut holders = BTreeMap::new();
        for line in lines {
            let words: Vec<&str> = line.split_whitespace().collect();
            let holder = holders.entry(words[0].to_owned()).or_insert_with(|| Holder {
                job: words[1].to_owned(),
                is_isolated: words[2] != SPREAD,
                rails: BTreeSet::new(),
            });
            holder
                .rails
                .extend(words[3..].iter().map(|netdev| netdev["rail".len()..].parse::<u8>().unwrap()));
        }
        Self { boot, holders }
    }

    fn clash(&self) -> Option<String> {
        let holders: Vec<_> = self.holders.values().collect();
        let switches = |holder: &Holder| holder.rails.iter().map(|rail| rail / 2).collect::<BTreeSet<_>>();
        let mut pairs = (0..holders.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
        pairs.find_map(|(a, b)| {
            let (a, b) = (holders[a], holders[b]);
            let clashes = !a.rails.is_disjoint(&b.rails)
                || (a.is_isolated && b.is_isolated && !switches(a).is_disjoint(&switches(b)));
            clashes.then(|| format!("held twice: {a:?} and {b:?}"))
        })
    }
}

#[derive(Default)]
pub struct Checker {
    /// The jobs that have been seen to run and should still, each with its node and that node's boot.
    running: BTreeMap<String, (String, String)>,
    released: BTreeSet<String>,
    pub violations: BTreeSet<String>,
    pub looks: usize,
    /// The jobs that it has seen with a rail.
    pub seen: BTreeSet<String>,
    pub lost_to_reboots: BTreeSet<String>,
}

impl Checker {
    /// The job may end from now on.
    pub fn release(&mut self, job: &str) {
        self.running.remove(job);
        self.released.insert(job.to_owned());
    }

    pub fn judge(&mut self, node: &str, sight: &Sight) {
        self.looks += 1;
        self.violations.extend(sight.clash().map(|clash| format!("{node}: {clash}")));
        let jobs = || sight.holders.values().filter(|holder| holder.job != "-");
        let ended = self
            .running
            .extract_if(.., |job, (on, _)| on == node && !jobs().any(|holder| holder.job == *job));
        for (job, (_, boot)) in ended {
            if boot == sight.boot {
                self.violations.insert(format!("{node}: job {job} was stopped"));
            } else {
                self.lost_to_reboots.insert(job);
            }
        }
        for holder in jobs().filter(|holder| !holder.rails.is_empty()) {
            self.seen.insert(holder.job.clone());
            if !self.released.contains(&holder.job) {
                self.running.insert(holder.job.clone(), (node.to_owned(), sight.boot.clone()));
            }
        }
    }
}

#[test]
fn the_checker_notices_a_shared_rail_a_shared_switch_and_a_stopped_job() {
    let violations = |sights: &[&str]| {
        let mut checker = Checker::default();
        sights.iter().for_each(|sight| checker.judge("n", &Sight::parse(sight)));
        checker.violations.len()
    };
    assert_eq!(violations(&["1\n/p a NICS rail0\n/p a NICS rail0\n/q b NICS rail1\n/r - HEAVY rail2"]), 0);
    assert_eq!(violations(&["1\n/p a NICS rail0\n/q - HEAVY rail0 rail1"]), 1);
    assert_eq!(violations(&["1\n/p a FAST rail0\n/q b HEAVY rail1"]), 1);
    assert_eq!(violations(&["1\n/p a HEAVY rail0", "1"]), 1);
    assert_eq!(violations(&["1\n/p a HEAVY rail0", "2"]), 0);
}
