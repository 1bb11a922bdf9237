//! Has the C compiler compare our declarations with the system's header.

use std::{mem::offset_of, process::Command};

use super::*;

/// We never allocate these, so ours may be shorter.
const CUT_SHORT: [&str; 7] =
    ["ibv_device", "ibv_context", "ibv_context_ops", "ibv_comp_channel", "ibv_cq", "ibv_qp", "ibv_mr"];

#[test]
fn every_offset_size_and_constant_matches_the_header() {
    let mut claims: Vec<String> =
        CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}")).collect();
    for (name, size, fields) in STRUCTURES {
        let relation = match *name {
            "ibv_port_attr" => "<=",
            name if CUT_SHORT.contains(&name) => ">=",
            _ => "==",
        };
        claims.push(format!("sizeof(struct {name}) {relation} {size}"));
        let used = fields.iter().filter(|(field, _)| !field.starts_with('_'));
        claims.extend(used.map(|(field, offset)| format!("offsetof(struct {name}, {field}) == {offset}")));
    }
    for (field, offset) in [
        ("rdma.rkey", offset_of!(ibv_rdma_target, rkey)),
        ("atomic.compare_add", offset_of!(ibv_atomic_target, compare_add)),
        ("atomic.swap", offset_of!(ibv_atomic_target, swap)),
        ("atomic.rkey", offset_of!(ibv_atomic_target, rkey)),
    ] {
        claims.push(format!(
            "offsetof(struct ibv_send_wr, wr.{field}) == {}",
            offset_of!(ibv_send_wr, wr) + offset
        ));
    }

    let assertions: Vec<String> =
        claims.iter().map(|claim| format!("_Static_assert({claim}, \"{claim}\");")).collect();
    let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&source, format!("#include <infiniband/verbs.h>\n{}\n", assertions.join("\n"))).unwrap();
    let compiled = Command::new("cc").arg("-fsyntax-only").arg(source.path()).output().unwrap();
    assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
}
