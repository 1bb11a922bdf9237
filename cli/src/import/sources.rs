//! Finds the plugins' configurations in the files that people keep them in.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use anyhow::{Context, Error, Result, anyhow, ensure};
use railkeeper_core::import::{MOST_SOURCES, Notes, Source, is_configuration, looks_like_configuration};
use serde_json::Value;

use super::placement;
use crate::manifests;

const NOT_ONE: &str = "is not one object with a configList or a resourceList";

pub struct File {
    pub name: String,
    pub text: String,
}

/// Objects of other kinds are passed over.
pub fn find(files: &[File], notes: &mut Notes) -> Result<Vec<Source>> {
    let mut objects = Vec::new();
    for file in files {
        let found = manifests::objects(&file.text).map_err(|error| located(error, &file.text, file));
        objects.extend(found.with_context(|| file.name.clone())?.into_iter().map(|object| (file, object)));
    }
    let daemon_sets: Vec<&Value> = (objects.iter())
        .filter(|(_, object)| kind(object) == "daemonset")
        .map(|(_, object)| &object["spec"]["template"]["spec"])
        .collect();

    let (mut sources, mut kinds) = (Vec::new(), BTreeSet::new());
    for (file, object) in &objects {
        let origin = format!("{} {}", object["kind"].as_str().unwrap_or_default(), name(object));
        let origin = origin.trim().escape_debug().to_string();
        let found = match &*kind(object) {
            "configmap" => in_config_map(object, &origin, &daemon_sets, file, notes),
            "nicclusterpolicy" | "nicnodepolicy" => in_nic_policy(object, &origin, file),
            "sriovnetworknodepolicy" => {
                notes.losses.push(format!(
                    "{origin}: import what the SR-IOV operator makes of it, its ConfigMap device-plugin-config"
                ));
                continue;
            }
            _ if is_configuration(object) => Ok(vec![Source {
                origin: file.name.clone(),
                configuration: Rc::new(object.clone()),
                ..Source::default()
            }]),
            _ => Ok(Vec::new()),
        };
        sources.extend(found.with_context(|| format!("{}: {origin}", file.name))?);
        kinds.extend(object["kind"].as_str());
    }
    ensure!(
        !sources.is_empty(),
        "found no configList or resourceList, bare or in a ConfigMap, NicClusterPolicy or NicNodePolicy{}",
        if kinds.is_empty() { String::new() } else { format!(", among objects of the kinds {kinds:?}") }
    );
    Ok(sources)
}

fn kind(object: &Value) -> String {
    object["kind"].as_str().unwrap_or_default().trim().to_lowercase()
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn in_nic_policy(object: &Value, origin: &str, file: &File) -> Result<Vec<Source>> {
    let (spec, mut sources) = (&object["spec"], Vec::new());
    let label = if kind(object) == "nicnodepolicy" { name(object) } else { "" };
    for plugin in ["rdmaSharedDevicePlugin", "sriovDevicePlugin"] {
        if spec[plugin].is_null() {
            continue;
        }
        let configuration =
            embedded(&spec[plugin]["config"], file).with_context(|| format!("{plugin}.config"))?;
        let source = Source {
            origin: format!("{origin}, {plugin}"),
            label: label.to_owned(),
            configuration: configuration.with_context(|| format!("{plugin}.config {NOT_ONE}"))?,
            cdi: spec[plugin]["useCdi"] == true,
            ..Source::default()
        };
        let selectors = placement::selectors(&spec["nodeSelector"], &spec["nodeAffinity"])?;
        sources.extend(selectors.into_iter().map(|nodes| Source { nodes, ..source.clone() }));
    }
    Ok(sources)
}

fn in_config_map(
    object: &Value,
    origin: &str,
    daemon_sets: &[&Value],
    file: &File,
    notes: &mut Notes,
) -> Result<Vec<Source>> {
    // The keys that have the same configuration, which are many where each node has a key.
    let mut groups: BTreeMap<(bool, String), (Rc<Value>, Vec<String>)> = BTreeMap::new();
    let data = object["data"].as_object().into_iter().flatten();
    for (key, value) in data.filter(|(_, value)| looks_like_configuration(&value.to_string())) {
        let Some(configuration) = embedded(value, file).with_context(|| key.escape_debug().to_string())?
        else {
            notes.cautions.push(format!("{origin}: {key:?} {NOT_ONE}, and is passed over"));
            continue;
        };
        // The SR-IOV plugin can be started on the file that has its node's name, and its operator does that.
        let is_a_file =
            ["config", "conf", "json", "yaml", "yml"].iter().any(|end| key.to_lowercase().ends_with(end));
        let is_for_a_node = !is_a_file && value.to_string().to_lowercase().contains("resourcelist");
        let group = groups.entry((is_for_a_node, configuration.to_string()));
        group.or_insert((configuration, Vec::new())).1.push(key.clone());
    }

    // Each pod that mounts the ConfigMap, with the keys that it asks for.
    let mut mounts: Vec<(&Value, &Value)> = Vec::new();
    for pod in daemon_sets.iter().filter(|_| !groups.is_empty()) {
        let maps = each(&pod["volumes"]).map(|volume| &volume["configMap"]);
        mounts.extend(maps.filter(|map| map["name"] == name(object)).map(|map| (*pod, &map["items"])));
    }
    if mounts.is_empty() {
        mounts.push((&Value::Null, &Value::Null));
    }
    let mut sources = Vec::new();
    for ((is_for_nodes, _), (configuration, keys)) in groups {
        if is_for_nodes {
            notes
                .cautions
                .push(format!("{origin}: its keys are read as nodes' kubernetes.io/hostname labels"));
        }
        let is_asked_for = |items: &Value| {
            items.is_null() || each(items).any(|item| keys.iter().any(|key| item["key"] == *key))
        };
        for (pod, _) in mounts.iter().filter(|(_, items)| is_asked_for(items)) {
            for mut nodes in placement::selectors(&pod["nodeSelector"], &pod["affinity"]["nodeAffinity"])? {
                ensure!(sources.len() < MOST_SOURCES, "it is for more than {MOST_SOURCES} sets of nodes");
                nodes.match_expressions.extend(is_for_nodes.then(|| placement::named(keys.clone())));
                sources.push(Source {
                    origin: format!("{origin}, {}", keys[0].escape_debug()),
                    label: if is_for_nodes { keys[0].clone() } else { String::new() },
                    nodes,
                    configuration: configuration.clone(),
                    prefix: flag(pod, "resource-prefix").map(str::to_owned),
                    cdi: flag(pod, "use-cdi").is_some_and(|value| value != "false"),
                });
            }
        }
    }
    Ok(sources)
}

/// What follows a flag of a pod's containers. Go takes one dash or two, and then `=` or the next word.
fn flag<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    let words = each(&pod["containers"])
        .flat_map(|container| each(&container["command"]).chain(each(&container["args"])));
    let mut words = words.filter_map(Value::as_str).flat_map(|word| word.split(['=', ' ']));
    words.find(|word| word.starts_with('-') && word.trim_start_matches('-') == name)?;
    Some(words.next().unwrap_or_default())
}

/// A configuration that a manifest has as text.
fn embedded(value: &Value, file: &File) -> Result<Option<Rc<Value>>> {
    let documents = match value {
        Value::String(text) => {
            let text = text.trim_start_matches('\u{feff}');
            manifests::documents(text).map_err(|error| located(error, text, file))?
        }
        other => vec![other.clone()],
    };
    Ok(<[Value; 1]>::try_from(documents).ok().map(|[only]| only).filter(is_configuration).map(Rc::new))
}

/// Says where in the file a mistake in some JSON is.
fn located(error: Error, json: &str, file: &File) -> Error {
    let Some(mistake) = error.downcast_ref::<serde_json::Error>() else { return error };
    let message = mistake.to_string();
    let what = message.rsplit_once(" at line ").map_or(&*message, |(what, _)| what);
    let line = mistake.line().clamp(1, json.lines().count().max(1));

    // A block of text in YAML keeps its lines, and loses only their indentation.
    let unindented = |text: &str| text.lines().map(|line| format!("\n{}", line.trim())).collect::<String>();
    let (whole, part) = (unindented(&file.text), unindented(json));
    let place = match whole.find(&part).map(|start| whole[..start].matches('\n').count()) {
        Some(0) => format!("line {line}"),
        Some(above) => format!("line {} (line {line} of the JSON)", above + line),
        None => format!("line {line} of the JSON"),
    };
    let there = json.lines().nth(line - 1).unwrap_or_default().trim();
    let advice = if there.starts_with('#') || there.contains("//") || there.contains("/*") {
        ". JSON has no comments, and the plugin would refuse it too"
    } else {
        ""
    };
    anyhow!("invalid JSON at {place}: {what}, in {:?}{advice}", there.chars().take(80).collect::<String>())
}
