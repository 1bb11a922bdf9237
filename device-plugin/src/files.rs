//! Writing the files that other programs on the node read at any moment.

use std::{fs, io::ErrorKind, path::Path};

use anyhow::{Context, Result};

/// Replaces a file in one step, or removes it.
pub fn put(file: &Path, text: Option<&str>) -> Result<()> {
    let partial = file.with_extension("partial");
    match text {
        Some(text) => fs::write(&partial, text)
            .and_then(|()| fs::rename(&partial, file))
            .with_context(|| format!("cannot write {}", file.display())),
        None => match fs::remove_file(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", file.display())),
        },
    }
}
