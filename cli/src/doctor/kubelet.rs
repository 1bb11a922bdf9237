//! Learns the running kubelet's policies as it does itself: its file, then its drop-ins, then its flags.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use railkeeper_core::doctor::Kubelet;
use railkeeper_host::{examine, read_text};
use serde::Deserialize;

const LARGEST_FILE: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Settings {
    cpu_manager_policy: Option<String>,
    topology_manager_policy: Option<String>,
}

/// `None` where no kubelet is to be seen.
pub fn policies(root: &Path) -> Option<Result<Kubelet>> {
    Some(from_arguments(root, &examine::arguments_of(root, "kubelet")?))
}

fn from_arguments(root: &Path, arguments: &[String]) -> Result<Kubelet> {
    let flag = |name: &str| {
        let value = |(index, argument): (usize, &String)| match argument.strip_prefix(name)? {
            "" => arguments.get(index + 1).cloned(),
            rest => rest.strip_prefix('=').map(str::to_owned),
        };
        arguments.iter().enumerate().rev().find_map(value)
    };
    let path = |name| flag(name).map(|path| root.join(path.trim_start_matches('/')));
    let mut files: Vec<PathBuf> = path("--config").into_iter().collect();
    if let Some(folder) = path("--config-dir") {
        let entries = folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))?;
        let mut drop_ins: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
        drop_ins.retain(|file| file.extension().is_some_and(|extension| extension == "conf"));
        drop_ins.sort();
        files.extend(drop_ins);
    }
    let read = |file: &PathBuf| {
        let settings: Option<Settings> = serde_saphyr::from_str(&read_text(file, LARGEST_FILE)?)
            // The parser would quote the file, which may have secrets in it.
            .ok()
            .with_context(|| format!("{} is not a kubelet's configuration", file.display()))?;
        Ok(settings.unwrap_or_default())
    };
    let layers = files.iter().map(read).collect::<Result<Vec<_>>>()?;
    let policy = |name, field: fn(&Settings) -> &Option<String>| {
        let set = flag(name).or_else(|| layers.iter().rev().find_map(|layer| field(layer).clone()));
        set.filter(|policy| !policy.is_empty()).unwrap_or_else(|| "none".to_owned())
    };
    Ok(Kubelet {
        cpu_policy: policy("--cpu-manager-policy", |settings| &settings.cpu_manager_policy),
        topology_policy: policy("--topology-manager-policy", |settings| &settings.topology_manager_policy),
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn flags_win_over_drop_ins_which_win_over_the_file() {
        let root = tempfile::tempdir().unwrap();
        let write = |name, text| fs::write(root.path().join(name), text).unwrap();
        write("kubelet.yaml", "\u{feff}# ours\r\nkind: KubeletConfiguration\r\ncpuManagerPolicy: static\r\n");
        write("10-a.conf", r#"{"topologyManagerPolicy": "best-effort"}"#);
        write("20-b.conf", "topologyManagerPolicy: restricted");
        write("30-empty.conf", "");
        let policies = |line: &str| {
            let arguments: Vec<String> = line.split(' ').map(str::to_owned).collect();
            from_arguments(root.path(), &arguments)
                .map(|found| format!("{} {}", found.cpu_policy, found.topology_policy))
        };
        assert_eq!(policies("--cpu-manager-policy-options=a=b").unwrap(), "none none");
        assert_eq!(policies("--config /kubelet.yaml").unwrap(), "static none");
        assert_eq!(
            policies("--cpu-manager-policy=none --config=/kubelet.yaml --config-dir=/").unwrap(),
            "none restricted"
        );
        assert!(policies("--config=/gone.yaml").unwrap_err().to_string().contains("gone.yaml"));
    }
}
