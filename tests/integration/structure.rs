//! The shape of the source: what the core may depend on, and that no crate's files import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use regex::Regex;

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

#[test]
fn the_core_depends_on_no_socket_thread_or_store() -> Result<()> {
    let tree = |package| -> Result<BTreeSet<String>> {
        let arguments = ["tree", "--offline", "--edges", "normal", "--prefix", "none", "--package", package];
        let output = Command::new(env!("CARGO")).args(arguments).current_dir(workspace()).output()?;
        Ok(String::from_utf8(output.stdout)?
            .lines()
            .filter_map(|line| line.split(' ').next())
            .map(str::to_owned)
            .collect())
    };
    let core = tree("tailrace-core")?;
    let runtime = tree("tailrace-runtime")?;
    assert!(core.contains("tailrace-model") && !core.contains("tokio"));
    for name in
        "tailrace-mysql tailrace-sink tailrace-consumer sled redb rdkafka ureq crossbeam-channel".split(' ')
    {
        assert!(runtime.contains(name) && !core.contains(name), "{name}");
    }
    Ok(())
}

/// Each module's code with no comments and no tests, by its path from `crate`.
type Modules = BTreeMap<String, String>;

fn read_modules(folder: &Path, module: &str, modules: &mut Modules) -> Result<()> {
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let inner = format!("{module}::{stem}");
        if path.is_dir() {
            read_modules(&path, &inner, modules)?;
        } else if path.extension().is_some_and(|ending| ending == "rs") && stem != "tests" && stem != "main" {
            let text = std::fs::read_to_string(&path)?;
            let lines = text
                .lines()
                .take_while(|line| *line != "mod tests {")
                .filter(|line| !line.trim().starts_with("//"));
            modules.insert(
                if stem == "mod" || stem == "lib" { module.to_owned() } else { inner },
                Vec::from_iter(lines).join(" "),
            );
        }
    }
    Ok(())
}

/// Every path of two or more names in the code. rustfmt leaves at most one pair of braces in an import.
fn paths(code: &str) -> Vec<String> {
    static PATH: std::sync::LazyLock<Regex> =
        std::sync::LazyLock::new(|| Regex::new(r"((?:\w+::)+)(?:\{([^}]*)\}|(\w+))").unwrap());
    let mut found = Vec::new();
    for captures in PATH.captures_iter(code) {
        let names = captures.get(2).or(captures.get(3)).map_or("", |names| names.as_str());
        found.extend(
            names
                .split(',')
                .filter_map(|name| name.split_whitespace().next())
                .map(|name| format!("{}{name}", &captures[1])),
        );
    }
    found
}

/// The module that defines what a path names, through any re-exports.
fn resolve(modules: &Modules, from: &str, path: &str) -> Option<String> {
    let mut module = from.to_owned();
    for (at, name) in path.split("::").enumerate() {
        let inner = format!("{module}::{name}");
        match name {
            "crate" => module = name.to_owned(),
            "super" => module.truncate(module.rfind("::")?),
            _ if modules.contains_key(&inner) => module = inner,
            _ if at == 0 => return None,
            _ => {
                let exports =
                    modules[&module].split(';').filter(|statement| is_export(statement)).flat_map(paths);
                let mut exports = exports.filter(|export| export.ends_with(&format!("::{name}")));
                return exports
                    .next()
                    .map_or(Some(module.clone()), |export| resolve(modules, &module, &export));
            }
        }
    }
    Some(module)
}

fn is_export(statement: &str) -> bool {
    ["pub use ", "pub(crate) use ", "pub(super) use "].iter().any(|start| statement.contains(start))
}

/// The modules that are in a circle, or import one.
fn entangled(modules: &Modules) -> Vec<String> {
    let imports = |(module, code): (&String, &String)| {
        // A module that only passes names on depends on nothing.
        let is_facade = !code.contains("fn ");
        let used = code.split(';').filter(|statement| !(is_facade && is_export(statement))).flat_map(paths);
        let used = used.filter_map(|path| resolve(modules, module, &path)).filter(|other| other != module);
        (module.clone(), used.collect())
    };
    let mut left: BTreeMap<String, BTreeSet<String>> = modules.iter().map(imports).collect();
    while let Some(leaf) = left.iter().find(|(_, used)| used.iter().all(|other| !left.contains_key(other))) {
        left.remove(&leaf.0.clone());
    }
    left.into_keys().collect()
}

#[test]
fn no_crate_has_a_circle_of_imports() -> Result<()> {
    let circle = [
        ("crate", "pub use a::A; pub use b::B;"),
        ("crate::a", "use crate::B;"),
        ("crate::b", "use super::a::A;"),
    ];
    assert_eq!(
        entangled(&circle.map(|(name, code)| (name.to_owned(), code.to_owned())).into()),
        ["crate::a", "crate::b"]
    );
    for entry in std::fs::read_dir(workspace().join("crates"))? {
        let folder = entry?.path();
        let mut modules = Modules::new();
        read_modules(&folder.join("src"), "crate", &mut modules)?;
        assert_eq!(entangled(&modules), [""; 0], "{}", folder.display());
    }
    Ok(())
}
