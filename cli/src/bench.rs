//! `railkeeper bench`: the benchmark between two hosts, or two NICs of one, without Kubernetes.

mod flags;
mod patterns;
mod progress;

use std::{
    fs,
    io::ErrorKind,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use railkeeper_bench::{
    Held, Participant, direct,
    worker::{self, Limits, Station},
};
use railkeeper_core::{
    benchmark::{Between, Node, Rail, Size},
    contention::{Contention, Expect},
    cpus::CpuSet,
    ids::DomainId,
    inventory::Inventory,
    rate::Gbps,
};
use tokio::{
    net::{TcpListener, TcpStream},
    signal::ctrl_c,
    sync::watch,
    task::{JoinHandle, spawn_blocking},
    time::{Instant, sleep, timeout},
};

use self::{flags::Flags, progress::Display};
use crate::{
    output::Format,
    report::{self, Unit},
};

/// A script may start both sides at once, so the listener gets this long to appear.
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  railkeeper bench -d mlx5_0 -d mlx5_1          # on host-b: waits for one client
  railkeeper bench -d mlx5_0 -d mlx5_1 host-b   # on host-a: runs the test
  railkeeper bench -d mlx5_0 -d mlx5_4 --local  # between two NICs of one host")]
pub struct Args {
    /// The listener to test against, as HOST or HOST:PORT. --many-to-one, --multi-rail and --ring take
    /// several. Without one, this is the listener, and serves one client
    #[arg(value_name = "HOST")]
    hosts: Vec<String>,
    /// Test between this host's own rails
    #[arg(long, conflicts_with_all = ["hosts", "pattern"])]
    local: bool,
    /// A device, or DEVICE:PORT. Repeat it for more rails: they pair with the listener's in order
    /// [default: the first that is up]
    #[arg(short = 'd', long = "ib-dev", value_name = "DEVICE", value_delimiter = ',')]
    devices: Vec<String>,
    /// The devices' port
    #[arg(short, long, default_value_t = 1)]
    ib_port: u8,
    /// This side's GID index [default: chosen by type and address]
    #[arg(short = 'x', long)]
    gid_index: Option<u8>,
    /// The listener's TCP port
    #[arg(short, long, default_value_t = 18515)]
    port: u16,
    /// Fail a rail that does not reach 90% of this many Gb/s
    #[arg(long, value_name = "GBPS", value_parser = gbps)]
    expect: Option<Gbps>,
    /// Send even on rails that are carrying other traffic
    #[arg(long)]
    ignore_traffic: bool,
    /// Print rates in Gb/s rather than MiB/s
    #[arg(long = "report_gbits")]
    report_gbits: bool,
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,

    /// The address to listen on [default: all]
    #[arg(long, help_heading = "The listener")]
    bind: Option<IpAddr>,
    /// Refuse a client that needs more memory than this, for buffers and queues
    #[arg(long, default_value = "1G", value_parser = flags::size, help_heading = "The listener")]
    max_memory: Size,
    /// Refuse a client that needs more queue pairs than this
    #[arg(long, default_value_t = 1024, help_heading = "The listener")]
    max_queue_pairs: u64,

    #[command(flatten)]
    flags: Flags,
}

fn gbps(text: &str) -> Result<Gbps> {
    let rate: f64 = text.parse()?;
    ensure!(rate.is_finite() && rate > 0.0, "write a rate above 0");
    Ok(Gbps(rate))
}

pub async fn run(args: Args) -> Result<ExitCode> {
    if args.hosts.is_empty() && !args.local { listen(&args).await } else { measure(&args).await }
}

async fn listen(args: &Args) -> Result<ExitCode> {
    let (mut station, describing) = open(args)?;
    let node = describing.await??;
    station.limits = Some(Limits { memory: args.max_memory, queue_pairs: args.max_queue_pairs });
    let rails: Vec<String> = node.rails.iter().map(|rail| rail.name.clone()).collect();
    station.node = Some(node);

    // IPv6's wildcard takes IPv4 too, but a host may have IPv6 turned off.
    let addresses =
        args.bind.map_or(vec![Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()], |one| vec![one]);
    let addresses: Vec<SocketAddr> =
        addresses.into_iter().map(|address| (address, args.port).into()).collect();
    let listener = TcpListener::bind(&addresses[..])
        .await
        .with_context(|| format!("cannot listen on port {}", args.port))?;
    eprintln!(
        "Waiting on port {} for one client, with {}, up to {} of memory and {} queue pairs.",
        listener.local_addr()?.port(),
        rails.join(" and "),
        args.max_memory,
        args.max_queue_pairs
    );
    let (socket, client) = listener.accept().await.context("cannot accept a client")?;
    drop(listener);
    let client = client.ip().to_canonical();
    if let Some(fault) =
        direct::serve(station, socket).await.with_context(|| format!("cannot serve {client}"))?
    {
        bail!("the test from {client} met trouble here: {fault}");
    }
    eprintln!("Served {client}, which has the results.");
    Ok(ExitCode::SUCCESS)
}

async fn measure(args: &Args) -> Result<ExitCode> {
    let mut test = args.flags.test(if args.local { Between::Rails } else { Between::Nodes })?;
    let takes_several = test.many_to_one.is_some() || test.multi_rail.is_some() || test.ring;
    ensure!(
        args.hosts.len() < 2 || takes_several,
        "only --many-to-one, --multi-rail and --ring take several listeners"
    );
    let (station, describing) = open(args)?;
    ensure!(!args.local || args.devices.len() > 1, "--local needs two rails: give -d twice");
    let mut own = direct::local(station).await?;

    let mut listeners = Vec::new();
    for host in &args.hosts {
        let (host, port) = split_port(host, args.port);
        let reaching =
            || format!("cannot reach a listener at {host} port {port}: run `railkeeper bench` there");
        let socket = connect(host, port).await.with_context(reaching)?;
        let same_host =
            socket.local_addr()?.ip() == socket.peer_addr()?.ip() || socket.peer_addr()?.ip().is_loopback();
        let mut listener = direct::remote(socket).await.with_context(reaching)?;
        if same_host {
            direct::share_host(&mut own, &mut listener);
        }
        listeners.push(listener);
    }

    let (node, mut participants) = (describing.await??, Vec::<Participant>::new());
    for listener in listeners {
        let mut partner = listener.node().cloned().context("the listener did not describe its rails")?;
        partner.partner_only = test.pattern().is_none();
        while partner.name == node.name || participants.iter().any(|other| other.node.name == partner.name) {
            partner.name += "-listener";
        }
        participants.push(Participant { node: partner, workers: vec![listener] });
    }
    if test.pattern().is_some() && !test.ring {
        test.target = participants.first().map(|first| first.node.name.clone());
    }
    participants.insert(0, Participant { node, workers: vec![own] });
    if args.ignore_traffic {
        participants
            .iter_mut()
            .flat_map(|it| &mut it.workers)
            .for_each(|worker| worker.ignore_other_traffic());
    }

    let unit = if args.report_gbits { Unit::Bits } else { Unit::Mebibytes };
    let display = Display::new(args.flags.report_every(), args.output, unit);
    let tests = [test];
    let run = railkeeper_bench::run(&tests, None, participants, watch::channel(Held::new()).1, |progress| {
        display.show(progress)
    });
    let results = tokio::select! {
        results = run => Some(results),
        _ = ctrl_c() => None,
    };
    display.clear();
    match results {
        Some(results) => report::show(&results, args.output, unit),
        None if args.flags.report_every().is_some() => Ok(ExitCode::SUCCESS),
        None => bail!("interrupted"),
    }
}

/// Splits `host:port` or `[address]:port`. A bare IPv6 address has no port.
fn split_port(listener: &str, default: u16) -> (&str, u16) {
    let split = listener.rsplit_once(':').filter(|(host, _)| host.ends_with(']') || !host.contains(':'));
    let split = split.and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)));
    split.unwrap_or((listener, default))
}

async fn connect(host: &str, port: u16) -> Result<TcpStream> {
    let began = Instant::now();
    loop {
        match timeout(CONNECT_DEADLINE, TcpStream::connect((host, port))).await.context("no answer")? {
            Err(error)
                if error.kind() == ErrorKind::ConnectionRefused && began.elapsed() < CONNECT_DEADLINE =>
            {
                sleep(Duration::from_millis(50)).await;
            }
            connected => return Ok(connected?),
        }
    }
}

/// Opens the rails that were asked for, and meanwhile describes them. Reading the topology takes as long as
/// opening a device and greeting a listener.
fn open(args: &Args) -> Result<(Station, JoinHandle<Result<Node>>)> {
    let with_port = |device: &String| {
        if device.contains(':') { device.clone() } else { format!("{device}:{}", args.ib_port) }
    };
    let mut names: Vec<String> = args.devices.iter().map(with_port).collect();
    if names.is_empty() {
        let none = || format!("no RDMA device has an active port {}: see `railkeeper topo`", args.ib_port);
        names.push(worker::first_active_rail(args.ib_port).with_context(none)?);
    }
    ensure!((1..names.len()).all(|index| !names[..index].contains(&names[index])), "a rail is given twice");
    let (rails, expected) = (names.clone(), args.expect);
    let describing = spawn_blocking(move || describe(rails, expected));
    let mut station = Station::open(&names, &CpuSet::default())?;
    station.check()?;
    station.gid_index = args.gid_index;
    Ok((station, describing))
}

/// This host, as the operator would describe it.
fn describe(names: Vec<String>, expected: Option<Gbps>) -> Result<Node> {
    let machine = railkeeper_host::devices(Path::new("/")).context("cannot read this machine's topology")?;
    let inventory = Inventory::of(&machine, &Contention::default(), &Expect::default());
    let rail = |(plane, name): (u32, String)| {
        let known = inventory.rails.iter().find(|rail| rail.name() == name);
        Rail {
            id: known.map(|rail| rail.id),
            plane,
            domain: known.map_or_else(|| DomainId(name.clone()), |rail| rail.domain.clone()),
            switch: known.and_then(|rail| rail.switch),
            numa: known.and_then(|rail| rail.numa),
            // Like perftest, it measures whatever it is pointed at, and judges only when asked to.
            expected,
            name,
            ..Rail::default()
        }
    };
    let hostname = fs::read_to_string("/proc/sys/kernel/hostname").context("cannot read the host's name")?;
    Ok(Node::new(hostname.trim(), (0..).zip(names).map(rail).collect()))
}
