use super::*;
use crate::{
    inventory::Health,
    machine::{ErrorCounter, builder::*},
    planes::{Planes, planes},
    selector::select,
};

fn second(n: u64) -> Duration {
    Duration::from_secs(1_800_000_000 + n)
}

fn one(nic: Part) -> Machine {
    machine([nic])
}

fn up() -> Machine {
    one(nic("41:00.0"))
}

fn down() -> Machine {
    one(nic("41:00.0").down())
}

fn counting(counter: ErrorCounter, reading: u64) -> Machine {
    let mut machine = up();
    machine.ports[0].errors.insert(counter, reading);
    machine
}

/// The first rail's fault after a scan at this second.
fn fault(memory: &mut Memory, scan: Machine, at: u64) -> Option<Fault> {
    memory.observe(scan, second(at)).ports[0].fault
}

fn remembering(scan: Machine) -> Memory {
    let mut memory = Memory::default();
    memory.observe(scan, second(0));
    memory
}

fn restarted(memory: &Memory) -> Memory {
    serde_json::from_str(&serde_json::to_string(memory).unwrap()).unwrap()
}

#[test]
fn a_port_that_has_never_been_up_is_unused_and_is_active_as_soon_as_it_is_cabled() {
    let mut memory = Memory::default();
    assert_eq!(inventory(&memory.observe(down(), second(0))).rails[0].health, Health::Unused);
    assert_eq!(inventory(&memory.observe(up(), second(1))).rails[0].health, Health::Active);
}

#[test]
fn a_link_that_goes_down_fails_at_once_and_recovers_after_the_hold_down() {
    let mut memory = remembering(up());
    assert_eq!(fault(&mut memory, down(), 1), Some(Fault::Down));
    assert_eq!(memory.next_change(), None);
    assert_eq!(fault(&mut memory, up(), 50), Some(Fault::Recovering));
    assert_eq!(memory.next_change(), Some(second(52)));
    assert_eq!(fault(&mut memory, up(), 52), None);
}

#[test]
fn each_flap_doubles_the_hold_down_until_a_quiet_spell_forgives_them() {
    let mut memory = remembering(up());
    let hold_downs = [1, 2, 3, 4, 5, 6, 7, 8, 9, 2000].map(|at| {
        memory.observe(down(), second(at));
        memory.observe(down(), second(at));
        memory.observe(up(), second(at));
        (memory.next_change().unwrap() - second(at)).as_secs()
    });
    assert_eq!(hold_downs, [2, 4, 8, 16, 32, 64, 128, 256, 300, 2]);
}

#[test]
fn a_clock_that_is_set_back_does_not_keep_a_rail_out_for_long() {
    let mut memory = remembering(up());
    memory.observe(down(), second(90_000));
    memory.observe(up(), second(90_000));
    memory.observe(up(), second(0));
    assert_eq!(memory.next_change(), Some(second(300)));
}

#[test]
fn a_failure_changes_no_domain_selection_or_plane() {
    let half = |nics: Vec<Part>| machine([switch("41:00.0", nics), nic("61:00.0").named("storage")]);
    let whole = half(vec![nic("43:00.0"), nic("44:00.0"), gpu("45:00.0")]);
    let placement = |machine: &Machine| {
        let inventory = inventory(machine);
        (planes(&select(None, &inventory), &inventory, &Planes::default()), inventory.domains)
    };
    for broken in [
        half(vec![nic("43:00.0").down(), nic("44:00.0").rate(10.0), gpu("45:00.0")]),
        half(vec![nic("44:00.0")]),
        Machine::default(),
    ] {
        let seen = restarted(&remembering(whole.clone())).observe(broken, second(1));
        assert_eq!(placement(&seen), placement(&whole));
        assert!(matches!(inventory(&seen).rails[0].health, Health::Failed(_)));
    }
}

#[test]
fn a_renamed_device_is_the_same_rail() {
    let seen = remembering(up()).observe(one(nic("41:00.0").named("ibp65s0")), second(1));
    assert_eq!(seen, one(nic("41:00.0").named("ibp65s0")));
}

#[test]
fn a_netdev_that_moved_into_a_pod_is_remembered() {
    let mut moved = up();
    moved.ports[0].netdev = None;
    assert_eq!(remembering(up()).observe(moved, second(1)), up());
}

#[test]
fn a_device_in_a_pods_namespace_is_remembered_across_restarts_while_its_function_exists() {
    let held = Machine { ports: vec![], exclusive_namespaces: true, ..up() };
    let mut memory = remembering(up());
    assert_eq!(fault(&mut memory, held.clone(), 1), Some(Fault::InPodNamespace));

    let mut memory = restarted(&memory);
    memory.forget_failed();
    assert_eq!(fault(&mut memory, held.clone(), 2), Some(Fault::InPodNamespace));
    assert_eq!(fault(&mut memory.clone(), up(), 3), None);
    assert_eq!(fault(&mut memory, Machine { pci: BTreeMap::new(), ..held }, 3), Some(Fault::Missing));
}

#[test]
fn vfs_are_forgotten_when_removed_from_a_pf_that_is_still_there() {
    let with_vfs = remembering(one(nic("41:00.0").vfs(2)));
    assert_eq!(with_vfs.clone().observe(up(), second(1)), up());
    assert_eq!(with_vfs.clone().observe(Machine::default(), second(1)).ports.len(), 3);
}

#[test]
fn a_port_that_joins_a_bond_has_not_gone_missing() {
    let mut bond = one(nic("41:00.0").named("mlx5_bond_0"));
    bond.ports[0].bonded = vec![address("41:00.1")];
    assert_eq!(remembering(machine([nic("41:00.0"), nic("41:00.1")])).observe(bond.clone(), second(1)), bond);
}

#[test]
fn another_card_in_the_same_slot_starts_afresh() {
    let slower = one(nic("41:00.0").model(0x15b3, 0x101b).rate(200.0));
    assert_eq!(remembering(up()).observe(slower.clone(), second(1)), slower);
}

#[test]
fn an_administrator_can_forget_a_card_or_a_cable() {
    let mut memory = remembering(machine([nic("41:00.0"), nic("81:00.0")]));
    memory.observe(down(), second(1));
    memory.forget_failed();
    assert_eq!(memory.observe(down(), second(2)), down());
}

#[test]
fn an_administrator_can_forget_that_a_port_was_faster() {
    let (mut memory, slower) = (remembering(up()), one(nic("41:00.0").rate(100.0)));
    assert_eq!(memory.observe(slower.clone(), second(1)).ports[0].rate, up().ports[0].rate);
    memory.forget_failed();
    assert_eq!(memory.observe(slower.clone(), second(2)), slower);
}

#[test]
fn errors_that_climb_fail_a_rail_until_they_have_been_still_for_five_minutes() {
    let counter = ErrorCounter::LinkIntegrity;
    let mut memory = remembering(counting(counter, 7));
    assert_eq!(fault(&mut memory, counting(counter, 8), 10), Some(Fault::Errors(counter)));
    assert_eq!(fault(&mut memory, counting(counter, 8), 309), Some(Fault::Errors(counter)));
    assert_eq!(fault(&mut memory, counting(counter, 8), 310), None);
}

#[test]
fn counters_that_are_old_stuck_reset_or_unreadable_say_nothing() {
    let reading = |value| counting(ErrorCounter::LinkIntegrity, value);
    let mut memory = Memory::default();
    for (at, scan) in (0..).zip([reading(255), reading(255), up(), reading(255), reading(0), reading(0)]) {
        assert_eq!(fault(&mut memory, scan, at), None);
    }
}

#[test]
fn a_trickle_of_symbol_errors_is_allowed_and_a_stream_is_not() {
    let fails_at = |per_minute: u64| {
        let mut memory = Memory::default();
        (0..600).find(|minute| {
            fault(&mut memory, counting(ErrorCounter::Symbol, minute * per_minute), minute * 60).is_some()
        })
    };
    assert_eq!((fails_at(2), fails_at(62)), (None, Some(2)));
}

#[test]
fn a_flap_between_two_scans_is_caught_by_its_counter() {
    let mut memory = remembering(counting(ErrorCounter::LinkDowned, 0));
    assert_eq!(fault(&mut memory, counting(ErrorCounter::LinkDowned, 1), 15), Some(Fault::Recovering));
    assert_eq!(memory.next_change(), Some(second(17)));
}

#[test]
fn nothing_stored_changes_at_rest() {
    let mut memory = Memory::default();
    let first = memory.observe(counting(ErrorCounter::Symbol, 1), second(0));
    let stored = serde_json::to_string(&memory).unwrap();
    assert_eq!(memory.observe(counting(ErrorCounter::Symbol, 2), second(60)), first);
    assert_eq!(serde_json::to_string(&memory).unwrap(), stored);
    assert_eq!(restarted(&memory), memory);
}
