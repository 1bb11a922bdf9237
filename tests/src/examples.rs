//! The manifests in `examples/`, with the lab's image in place of theirs.

use std::fs;

use crate::{lab, pod::TOOLS_IMAGE};

pub fn example(name: &str) -> String {
    let path = lab::repository().join(format!("examples/{name}.yaml"));
    fs::read_to_string(path).unwrap().replace("debian:trixie-slim", &TOOLS_IMAGE)
}

/// Those whose names start so, each with the rest of its name.
pub fn examples(prefix: &str) -> Vec<(String, String)> {
    let files = fs::read_dir(lab::repository().join("examples")).unwrap();
    let names = files.map(|file| file.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned());
    let found: Vec<_> =
        names.filter_map(|name| Some((name.strip_prefix(prefix)?.to_owned(), example(&name)))).collect();
    assert!(!found.is_empty(), "no example starts with {prefix}");
    found
}
