//! Builds the files that the command carries, and lists them for `src/bundle.rs`.

mod libraries;

use anyhow::{Context, Result};
use std::{
    collections::BTreeMap,
    env,
    fmt::Write,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
};

/// Files by their paths in the bundle.
type Files = BTreeMap<PathBuf, PathBuf>;

/// The Python hook, in the folder `hook` both here and in the bundle.
const HOOK: [&str; 11] = [
    "sitecustomize.py",
    "_cuferry_hook/__init__.py",
    "_cuferry_hook/aside.py",
    "_cuferry_hook/checker.py",
    "_cuferry_hook/faithful.py",
    "_cuferry_hook/gpu.py",
    "_cuferry_hook/mode.py",
    "_cuferry_hook/places.py",
    "_cuferry_hook/schemas.py",
    "_cuferry_hook/tensors.py",
    "_cuferry_hook/tracebacks.py",
];

fn main() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let sources = sources();
    for folder in sources.values() {
        println!("cargo::rerun-if-changed={}", folder.display());
    }

    let mut files = Files::new();
    for name in HOOK.map(|name| Path::new("hook").join(name)) {
        let source = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join(&name);
        println!("cargo::rerun-if-changed={}", source.display());
        files.insert(name, source);
    }
    // Clippy makes no executable, and keeps its own copy of this script's output.
    if !cfg!(clippy) {
        files.extend(libraries::build(&sources, &out)?);
    }
    Ok(fs::write(out.join("bundle.rs"), listing(&files)?)?)
}

/// The source folders that our dependencies' build scripts report, by crate.
fn sources() -> BTreeMap<String, PathBuf> {
    env::vars_os()
        .filter_map(|(key, folder)| {
            let name = key.to_str()?.strip_prefix("DEP_CUFERRY_")?.strip_suffix("_SOURCE")?;
            Some((format!("cuferry-{}", name.to_lowercase()), folder.into()))
        })
        .collect()
}

/// Rust source that embeds `files`, and names the build after their contents and the headers'.
fn listing(files: &Files) -> Result<String> {
    let mut hasher = DefaultHasher::new();
    (cuferry_headers::RUNTIME, Vec::from_iter(cuferry_headers::toolkit())).hash(&mut hasher);
    let mut code = "static FILES: &[(&str, &[u8])] = &[\n".to_owned();
    for (name, path) in files {
        (name, fs::read(path).with_context(|| format!("cannot read {}", path.display()))?).hash(&mut hasher);
        writeln!(code, "    ({name:?}, include_bytes!({path:?})),")?;
    }
    writeln!(code, "];\nconst BUILD: &str = \"{}-{:016x}\";", env!("CARGO_PKG_VERSION"), hasher.finish())?;
    Ok(code)
}
