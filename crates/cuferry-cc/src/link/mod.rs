//! The device linker: from the assembly of one or more device passes to a module.
//!
//! A device pass also compiles the file's host code. None of that is reachable from a kernel once the initialisers are
//! gone, so the system's linker drops it.

mod edit;
mod graph;
mod table;
mod thread_locals;

use crate::{Compiler, Error, Result, exports::VariableKind};
use graph::Graph;
use std::{fs, path::Path};

const UNSUPPORTED_PREFIX: &str = "__cuferry_unsupported_";

/// One file's device code, ready to link.
#[derive(Debug, Default, PartialEq)]
pub struct DeviceUnit {
    /// Set if it is relocatable, and then different for each file.
    pub id: Option<String>,
    pub needs_avx2: bool,
    pub has_coverage: bool,
    pub is_checked: bool,
    pub variable_templates: Vec<(String, VariableKind)>,
    pub assembly: String,
}

impl DeviceUnit {
    /// For an object file to carry: a line of words, the assembly, and a NUL.
    pub fn encode(&self) -> String {
        let templates: String =
            self.variable_templates.iter().map(|(name, kind)| format!(" {}{name}", *kind as u8)).collect();
        let (id, Self { needs_avx2, has_coverage, is_checked, assembly, .. }) =
            (self.id.as_deref().unwrap_or(""), self);
        format!("{} {id} {needs_avx2} {has_coverage} {is_checked}{templates}\n{assembly}\0", table::VERSION)
    }

    pub fn decode(text: &str) -> Option<Self> {
        let (head, assembly) = text.split_once('\n')?;
        let mut words = head.split(' ');
        (words.next()?.parse() == Ok(table::VERSION)).then_some(())?;
        let id = Some(words.next()?.into());
        let mut flag = || words.next()?.parse().ok();
        let (needs_avx2, has_coverage, is_checked) = (flag()?, flag()?, flag()?);
        let template = |word: &str| {
            let (kind, name) = word.split_at_checked(1)?;
            Some((name.into(), *VariableKind::ALL.get(kind.parse::<usize>().ok()?)?))
        };
        let variable_templates = words.map(template).collect::<Option<_>>()?;
        Some(Self { id, needs_avx2, has_coverage, is_checked, variable_templates, assembly: assembly.into() })
    }
}

/// An undefined symbol that stands for an error message.
pub fn unsupported_symbol(message: &str) -> String {
    message.bytes().fold(UNSUPPORTED_PREFIX.to_owned(), |symbol, byte| format!("{symbol}{byte:02x}"))
}

/// An assembler's directive that stands for a warning, which is given if a kernel can reach it.
pub fn warning_directive(message: &str) -> String {
    format!(".ident \"{}\"", unsupported_symbol(message))
}

fn unsupported_message(symbol: &str) -> Option<String> {
    let digits = symbol.strip_prefix(UNSUPPORTED_PREFIX)?.as_bytes().chunks(2);
    let bytes = digits.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
    String::from_utf8(bytes.collect::<Option<_>>()?).ok()
}

/// Writes the module to `module`, with other files beside it. Returns the warnings.
pub fn link(compiler: &Compiler, units: &[DeviceUnit], module: &Path) -> Result<String> {
    let is_checked = units.iter().any(|unit| unit.is_checked);
    if units.iter().any(|unit| unit.is_checked != is_checked) {
        return Err(Error::new("only some of the relocatable objects were built with --check: rebuild them alike"));
    }
    let graph = Graph::new(units);
    let contents = table::Contents::of(&graph)?;
    let mut parts = vec![table::head(&contents)];
    parts.extend((0..units.len()).map(|unit| edit::edit(&graph, unit, is_checked) + &contents.aliases(unit)));
    parts.push(table::table(&contents, units.iter().any(|unit| unit.needs_avx2), is_checked));

    let mut command = compiler.command();
    command.args(["-shared", "-o"]).arg(module);
    for (number, part) in parts.iter().enumerate() {
        let path = module.with_extension(format!("{number}.s"));
        fs::write(&path, part)?;
        command.arg(path);
    }
    let script = module.with_extension("map");
    fs::write(&script, format!("{{ global: {}; local: *; }};\n", table::SYMBOL))?;
    // Files that are never linked together on the host may each have a `main`.
    command
        .args([
            "-Wl,--gc-sections,-z,defs,-z,noexecstack,-z,muldefs,--as-needed",
            "-Xlinker",
            "--version-script",
            "-Xlinker",
        ])
        .arg(script);
    command.args(units.iter().any(|unit| unit.has_coverage).then_some("--coverage"));
    compiler.run(&mut command).map(|_| contents.warnings()).map_err(|error| match error.log.contains("undefined") {
        true => Error { why: "device code can use another file's functions and variables only with -rdc=true, and only if they are __device__".into(), ..error },
        false => error,
    })
}

#[test]
fn units_and_messages_survive_their_encoding() {
    let (id, variable_templates) = (Some("a1".into()), vec![("pi".into(), VariableKind::Constant)]);
    let unit = DeviceUnit {
        id,
        needs_avx2: true,
        has_coverage: false,
        is_checked: true,
        variable_templates,
        assembly: "f:\n ret\n".into(),
    };
    assert_eq!(DeviceUnit::decode(unit.encode().trim_end_matches('\0')), Some(unit));
    assert_eq!(DeviceUnit::decode("0 a1 true true\n"), None);
    assert_eq!(unsupported_message(&unsupported_symbol("é \"a\":1")).as_deref(), Some("é \"a\":1"));
}
