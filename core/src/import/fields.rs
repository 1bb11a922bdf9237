//! Reads a JSON object as the plugins do, whatever the case of its keys, and keeps track of what is left unread.

use std::{fmt::Display, str::FromStr};

use serde_json::Value;

use crate::machine::LinkType;

/// What there is to say about one resource.
#[derive(Debug, Default)]
pub struct Remarks {
    /// Why it cannot be carried over.
    pub refusals: Vec<String>,
    /// What it is carried over without.
    pub losses: Vec<String>,
    pub cautions: Vec<String>,
}

/// A field that cannot be read is refused and reads as absent, so that all of an entry's faults are told at once.
pub struct Fields<'a, 'r> {
    unread: Vec<(&'a String, &'a Value)>,
    pub remarks: &'r mut Remarks,
}

impl<'a, 'r> Fields<'a, 'r> {
    pub fn of(value: &'a Value, remarks: &'r mut Remarks) -> Self {
        if !value.is_object() {
            remarks.refusals.push(format!("{value} stands where an object in braces should"));
        }
        let fields = value.as_object().into_iter().flatten();
        Self { unread: fields.filter(|(_, value)| !is_empty(value)).collect(), remarks }
    }

    pub fn refuse(&mut self, why: String) {
        self.remarks.refusals.push(why);
    }

    pub fn caution(&mut self, what: String) {
        self.remarks.cautions.push(what);
    }

    pub fn take(&mut self, key: &str) -> Option<&'a Value> {
        let found: Vec<_> = self.unread.extract_if(.., |(name, _)| name.eq_ignore_ascii_case(key)).collect();
        match found[..] {
            [] => None,
            [(_, value)] => Some(value),
            [(first, _), (second, _), ..] => {
                self.refuse(format!("it has both {first} and {second}: keep one"));
                None
            }
        }
    }

    /// The elements of a list. One that stands alone is a list of one.
    pub fn entries(&mut self, key: &str) -> &'a [Value] {
        match self.take(key) {
            None => &[],
            Some(Value::Array(entries)) => entries,
            Some(entry) => std::slice::from_ref(entry),
        }
    }

    /// A number, a flag or a word, in quotes or not.
    pub fn scalar<T: FromStr>(&mut self, key: &str, wanted: &str) -> Option<T> {
        let value = self.take(key)?;
        let parsed = match value {
            Value::String(text) => text.trim().parse().ok(),
            Value::Number(_) | Value::Bool(_) => value.to_string().trim_end_matches(".0").parse().ok(),
            _ => None,
        };
        if parsed.is_none() {
            self.refuse(format!("{key} is {value}, and must be {wanted}"));
        }
        parsed
    }

    pub fn flag(&mut self, key: &str) -> bool {
        self.scalar(key, "true or false").unwrap_or(false)
    }

    /// `PREFIX/NAME`.
    pub fn resource(&mut self, default_prefix: impl FnOnce(&mut Self) -> String) -> Option<String> {
        let prefix = self.scalar("resourcePrefix", "text").unwrap_or_else(|| default_prefix(self));
        let name: Option<String> = self.scalar("resourceName", "text");
        if name.is_none() {
            self.refuse("it has no resourceName".to_owned());
        }
        Some(format!("{prefix}/{}", name.unwrap_or_default()))
    }

    /// `read` gives a value, and how the plugin must have it spelt. The plugins compare text, so that under
    /// another spelling they have been matching nothing.
    pub fn list<T>(&mut self, key: &str, read: impl Fn(&str) -> Result<(T, String), String>) -> Vec<T> {
        let mut values = Vec::new();
        for entry in self.entries(key) {
            // YAML reads 0x15b3 as 5555, and 0100 as 100, so a number's digits cannot be trusted.
            let text = entry.as_str().ok_or_else(|| format!("{entry} is not text: put it in quotes"));
            match text.and_then(|text| Ok((text, read(text.trim())?))) {
                Ok((text, (value, spelling))) => {
                    if text != spelling {
                        self.caution(format!(
                            "has {text:?} in {key}, which is read as {spelling:?}. The plugin matches only that \
                             spelling, so the pool may gain NICs"
                        ));
                    }
                    values.push(value);
                }
                Err(why) => {
                    self.refuse(format!("{key}: {why}"));
                    return Vec::new();
                }
            }
        }
        values
    }

    /// PCI IDs, addresses and other numbers, which the kernel spells in lower case.
    pub fn numbers<T: FromStr<Err: Display> + Display>(&mut self, key: &str) -> Vec<T> {
        self.list(key, |text| {
            let value: T = text.to_lowercase().parse().map_err(|error: T::Err| error.to_string())?;
            let spelling = value.to_string();
            Ok((value, spelling))
        })
    }

    /// The names of interfaces or drivers.
    pub fn names(&mut self, key: &str) -> Vec<String> {
        self.list(key, |text| Ok((literal(text)?.to_owned(), text.to_owned())))
    }

    pub fn drivers(&mut self) -> Vec<String> {
        let drivers = self.names("drivers");
        for module in drivers.iter().filter(|driver| ["mlx4_ib", "mlx5_ib"].contains(&driver.as_str())) {
            let driver = module.replace("_ib", "_core");
            self.caution(format!(
                "has {module} in drivers, which matches no NIC: the PCI driver is {driver}"
            ));
        }
        drivers
    }

    pub fn link_types(&mut self) -> Vec<LinkType> {
        self.list("linkTypes", |text| match &*text.to_lowercase() {
            "ether" | "eth" | "ethernet" => Ok((LinkType::Ethernet, "ether".to_owned())),
            "infiniband" | "ib" => Ok((LinkType::InfiniBand, "infiniband".to_owned())),
            _ => Err(format!("{text:?} is neither ether nor infiniband")),
        })
    }

    /// Refuses the fields that are left, since any may narrow the pool in some release of its plugin. Those whose
    /// values show that they cannot are only named.
    pub fn finish(mut self, is_harmless: impl Fn(&Value) -> bool) {
        let is_comment = |key: &str| {
            ["", "comment", "comments", "description", "schema"]
                .contains(&key.to_lowercase().trim_matches(['_', '#', '/', '$']))
        };
        for (key, value) in std::mem::take(&mut self.unread).into_iter().filter(|(key, _)| !is_comment(key)) {
            if is_harmless(value) {
                self.caution(format!("is read without the unknown field {key:?}"));
            } else {
                self.refuse(format!(
                    "railkeeper has nothing like {key:?}, and without it the pool could gain NICs"
                ));
            }
        }
    }
}

/// What Go cannot tell from an absent field.
fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(entries) => entries.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

/// A name that a selector will not take for a pattern.
pub fn literal(name: &str) -> Result<&str, String> {
    if name.contains('*') {
        return Err(format!("the plugin does not take {name:?} for a pattern, and railkeeper would"));
    }
    Ok(name)
}
