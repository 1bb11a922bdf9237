//! Reads sysfs, where any file may be absent, or vanish with its device in mid-scan.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    str::FromStr,
};

/// More than any attribute that is read here.
const LONGEST_ATTRIBUTE: usize = 4096;

/// A directory of attributes. Whatever cannot be read is unknown.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dir(PathBuf);

impl Dir {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn name(&self) -> &str {
        self.0.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        Self(self.0.join(name))
    }

    pub fn parent(&self) -> Option<Self> {
        self.0.parent().map(|path| Self(path.to_owned()))
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    /// Where it really is, under `devices/`.
    pub fn resolved(&self) -> Option<Self> {
        fs::canonicalize(&self.0).ok().map(Self)
    }

    /// What is in it, by name.
    pub fn entries(&self) -> Vec<Self> {
        let mut entries: Vec<Self> =
            fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| Self(entry.path())).collect();
        entries.sort_by(|a, b| a.0.as_os_str().cmp(b.0.as_os_str()));
        entries
    }

    /// The kernel gives a whole attribute to the first read, so one is enough.
    pub fn text(&self, attribute: &str) -> Option<String> {
        let mut buffer = [0; LONGEST_ATTRIBUTE];
        let length = File::open(self.0.join(attribute)).ok()?.read(&mut buffer).ok()?;
        Some(String::from_utf8_lossy(&buffer[..length]).trim().to_owned()).filter(|text| !text.is_empty())
    }

    pub fn value<T: FromStr>(&self, attribute: &str) -> Option<T> {
        self.text(attribute)?.parse().ok()
    }

    /// The last component of a symbolic link's target.
    pub fn link_name(&self, link: &str) -> Option<String> {
        Some(fs::read_link(self.0.join(link)).ok()?.file_name()?.to_str()?.to_owned())
    }
}
