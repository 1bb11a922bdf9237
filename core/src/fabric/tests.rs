use super::{ibnetdiscover::Error, *};
use crate::benchmark::{
    Fleet, Flow, Grouping, Hardware, Measure, Measurement, Outcome, Pair, Placement, Purpose, Rail, Step,
    Test, latency::Latency,
};

/// Two leaves and an unmanaged spine. The second has cards that name no host.
const SUBNET: &str = r##"#
# Topology file: generated on Fri Jan  1 09:00:00 2027
#
vendid=0x2c9
switchguid=0xa1(a1)
Switch	65 "S-00000000000000a1"		# "MF0;leaf-1:MQM9700/U1" enhanced port 0 lid 5 lmc 0
[1]	"H-0000000000000010"[1](11) 		# "a mlx5_0" lid 7 4xNDR
[2]	"H-0000000000000020"[1](21) 		# "B HCA-1" lid 8 4xNDR
[33]	"S-00000000000000b1"[1]		# "Quantum-2 #1" lid 3 4xNDR
[34]	"S-00000000000000b1"[2]		# "Quantum-2 #1" lid 3 4xNDR
[65]	"H-00000000000000a9"[1](a9) 		# "Mellanox Technologies Aggregation Node" lid 14 4xNDR

Switch	65 "S-00000000000000a2"		# "MF0;leaf-2:MQM9700/U1" enhanced port 0 lid 6 lmc 0
[1][ext 1]	"H-0000000000000030"[1](31) 		# "localhost HCA-1" lid 9 4xNDR
[2]	"R-0000000000000040"[1](41) 		# "router" lid 10 4xNDR
[33]	"S-00000000000000b1"[3][ext 3]		# "Quantum-2 #1" lid 3 4xNDR

Switch	65 "S-00000000000000b1"		# "Quantum-2 #1" base port 0 lid 3 lmc 0
[1]	"S-00000000000000a1"[33]		# "MF0;leaf-1:MQM9700/U1" lid 5 4xNDR
[3]	"S-00000000000000a2"[33]		# "MF0;leaf-2:MQM9700/U1" lid 6 4xNDR

caguid=0x10
Ca	1 "H-0000000000000010"		# "a mlx5_0"
[1](11) 	"S-00000000000000a1"[1]		# lid 7 lmc 0 "MF0;leaf-1:MQM9700/U1" lid 5 4xNDR
"##;

fn nodes(names: &[&str]) -> Vec<Node> {
    let rail = Rail { name: "mlx5_0:1".into(), ..Rail::default() };
    names.iter().map(|name| Node::new(*name, vec![rail.clone()])).collect()
}

fn leaves(nodes: &[Node]) -> Vec<&str> {
    nodes.iter().map(|node| node.rails[0].leaf.as_deref().unwrap_or("?")).collect()
}

/// Nodes named for the values of their labels, such as `rack,row`.
fn by_labels(wiring: &Wiring, keys: &[&str], nodes: &mut [Node]) -> (Fabric, Option<Finding>) {
    let labels = |name: &str| {
        keys.iter().zip(name.split(',')).map(|(key, value)| (key.to_string(), value.into())).collect()
    };
    wiring.place(&mut nodes.iter_mut().collect::<Vec<_>>(), labels)
}

fn labelled(keys: &[&str]) -> Wiring {
    Wiring { labels: keys.iter().map(ToString::to_string).collect(), ..Wiring::default() }
}

#[test]
fn ibnetdiscover_gives_each_switch_with_its_rails_and_each_link_once() {
    let switch = |name: &str, links: &[u32], rails: &[&str]| Switch {
        name: name.into(),
        links: links.into(),
        rails: rails.iter().map(ToString::to_string).collect(),
    };
    let expected = vec![
        switch(
            "leaf-1",
            &[],
            &["0000000000000011 a mlx5_0:1", "0000000000000021 B HCA-1:1", "00000000000000a9"],
        ),
        switch("leaf-2", &[], &["0000000000000031"]),
        switch("Quantum-2 #1", &[0, 1], &[]),
    ];
    for text in [
        SUBNET.to_owned(),
        format!("\u{feff}{}", SUBNET.replace('\n', " \r\n  ").replace('\t', "    ")),
        SUBNET.replace('\n', "\r"),
        format!("$ sudo ibnetdiscover\nibwarn: [77] mad_rpc: timeout\n{SUBNET}{SUBNET}"),
    ] {
        assert_eq!(ibnetdiscover::parse(&text).as_ref(), Ok(&expected));
    }
    let alike = ibnetdiscover::parse(&SUBNET.replace("leaf-2", "leaf-1")).unwrap();
    assert_eq!([&alike[0].name, &alike[1].name], ["S-00000000000000a1", "S-00000000000000a2"]);
}

#[test]
fn output_that_is_foreign_damaged_or_cut_short_is_refused_with_its_line() {
    let ports = "CA 7 1 0x11 4x NDR - SW 5 1 0xa1 ( 'a mlx5_0' - 'leaf-1' )";
    assert_eq!(ibnetdiscover::parse(ports), Err(Error::NoSwitch));
    assert_eq!(ibnetdiscover::parse(&SUBNET.replace("(21)", "(2")), Err(Error::Malformed(8)));
    let cut = SUBNET.lines().take(12).collect::<Vec<_>>().join("\n");
    assert_eq!(ibnetdiscover::parse(&cut), Err(Error::CutShort(10, 0xb1)));
}

#[test]
fn a_rail_is_found_by_its_guid_before_any_name_and_one_that_is_not_found_is_named() {
    let text = Wiring { ibnetdiscover: Some(SUBNET.into()), ..Wiring::default() };
    let compact = Wiring { switches: ibnetdiscover::parse(SUBNET).unwrap(), ..Wiring::default() };
    for wiring in [text, compact] {
        let mut nodes = nodes(&["a.example.com", "b", "a", "d"]);
        nodes[2].rails[0].hardware =
            Some(Hardware { guid: Some("0000:0000:0000:0031".into()), ..Hardware::default() });
        assert_eq!(wiring.check(), Ok(()));
        let (fabric, warning) = by_labels(&wiring, &[], &mut nodes);
        assert_eq!(leaves(&nodes), ["leaf-1", "leaf-1", "leaf-2", "?"]);
        assert!(warning.unwrap().message.starts_with("the wiring has no switch for d mlx5_0:1, so"));
        let distances = Distances::new(&fabric);
        assert_eq!(
            ["leaf-1", "leaf-2", "x"].map(|to| distances.between("leaf-1", to)),
            [Some(1), Some(3), None]
        );
    }
}

#[test]
fn a_name_that_two_switches_claim_places_nothing() {
    let wiring =
        Wiring { ibnetdiscover: Some(SUBNET.replace("localhost HCA-1", "a mlx5_0")), ..Wiring::default() };
    let mut nodes = nodes(&["a"]);
    by_labels(&wiring, &[], &mut nodes);
    assert_eq!(leaves(&nodes), ["?"]);
}

#[test]
fn labels_make_a_tree_in_which_each_row_has_its_own_rack_1() {
    let mut nodes = nodes(&["1,x", "2,x", "1,y", ""]);
    let (fabric, warning) = by_labels(&labelled(&["rack", "row"]), &["rack", "row"], &mut nodes);
    assert_eq!(leaves(&nodes), ["x/1", "2", "y/1", "?"]);
    assert!(warning.unwrap().message.ends_with("Give the nodes the label rack"));
    let distances = Distances::new(&fabric);
    assert_eq!(["x/1", "2", "y/1"].map(|to| distances.between("x/1", to)), [1, 3, 5].map(Some));
}

#[test]
fn well_known_labels_need_no_setting_and_their_absence_no_warning() {
    let aws = |layer| format!("topology.k8s.aws/network-node-layer-{layer}");
    for keys in [
        ["fabric.topograph.run/tier-0", "fabric.topograph.run/tier-1"],
        ["network.topology.nvidia.com/leaf", "network.topology.nvidia.com/spine"],
        ["cloud.google.com/gce-topology-subblock", "cloud.google.com/gce-topology-block"],
        [&aws(3), &aws(2)],
        [&aws(4), &aws(3)],
    ] {
        let mut nodes = nodes(&["near,far"]);
        by_labels(&Wiring::default(), &keys, &mut nodes);
        assert_eq!(leaves(&nodes), ["near"], "{keys:?}");
    }
    assert_eq!(by_labels(&Wiring::default(), &[], &mut nodes(&["a"])), (Fabric::default(), None));
}

#[test]
fn switches_that_make_no_sense_are_refused() {
    let check = |switches| {
        serde_json::from_value::<Wiring>(serde_json::json!({"switches": switches}))
            .unwrap()
            .check()
            .unwrap_err()
    };
    assert!(check(serde_json::json!([{"name": "a"}, {"name": "a"}])).contains("its own name"));
    assert!(check(serde_json::json!([{"name": "a", "links": [1]}])).contains("past the end"));
    assert!(check(serde_json::json!([{"name": "a", "rails": ["gpu-17"]}])).contains("write a port GUID"));
}

#[test]
fn hop_groups_take_planned_steps_and_leave_retests_and_company_out() {
    let mut nodes = nodes(&["1,a", "1,b", "2,c", ""]);
    let (fabric, _) = by_labels(&labelled(&["rack"]), &["rack"], &mut nodes);
    let tests = [Test::default(), Test { measure: Measure::Latency, ..Test::default() }];
    let measured = |test: usize, to: usize, figure: f64, grouping, purpose| {
        let [from, to] = [0, to].map(|index| nodes[index].site(&nodes[index].rails[0]));
        let (pair, size) = (Pair { from, to }, tests[test].sizes()[0]);
        let mut flow = Flow::of(pair.clone(), size, &[(Outcome::default(), Outcome::default())]).unwrap();
        flow.gbps.0 = figure;
        flow.latency = (test == 1).then_some(Box::new(Latency {
            samples: 9,
            min: 0.0,
            median: figure,
            p99: 99.0,
            p999: 99.0,
            max: 99.0,
            uncertainty: 0.0,
        }));
        let step = Step {
            test,
            grouping,
            size,
            threads: 1,
            placement: Placement::Local,
            pairs: vec![pair],
            purpose,
        };
        Measurement { step, attempts: 1, flows: vec![flow], trouble: None }
    };
    let planned = |test, to, figure| measured(test, to, figure, Grouping::Solo, Purpose::Planned);
    let measurements = [
        planned(0, 3, 7.0),
        planned(0, 1, 390.0),
        planned(0, 2, 100.0),
        planned(0, 2, 300.0),
        planned(1, 2, 2.5),
        measured(0, 2, 395.0, Grouping::Solo, Purpose::Retest),
        measured(0, 1, 190.0, Grouping::SameDomain, Purpose::Planned),
    ];
    let group = |hops, rates: &[f64], times: &[f64]| HopGroup {
        hops,
        pairs: 1,
        gbps: Spread::of(rates),
        latency_micros: Spread::of(times),
    };
    let groups = HopGroup::of(&fabric, &tests, &Fleet::new(&nodes), &measurements);
    assert_eq!(
        groups,
        [group(Some(1), &[390.0], &[]), group(Some(3), &[100.0, 300.0], &[2.5]), group(None, &[7.0], &[])]
    );
    assert_eq!(groups[1].gbps, Some(Spread { min: 100.0, average: 200.0, max: 300.0 }));
}
