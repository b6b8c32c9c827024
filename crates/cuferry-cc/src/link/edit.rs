//! The changes that make a device pass's assembly part of a module.

use super::{graph::Graph, table, thread_locals::redirect};
use crate::{
    assembly::{self, Statement},
    hooks,
};
use std::collections::HashSet;

/// The C and C++ libraries' functions that are different in a kernel, and their replacements in `library.h`.
const REPLACEMENTS: [(&str, &[&str]); 9] = [
    ("__cuferry_printf", &["printf"]),
    ("__cuferry_assert", &["__assert_fail"]),
    ("__cuferry_misaligned", &["__ubsan_handle_type_mismatch_v1"]),
    ("__cuferry_clock", &["clock"]),
    ("__cuferry_fminf", &["fminf"]),
    ("__cuferry_fmaxf", &["fmaxf"]),
    ("__cuferry_trap", &["abort", "__cxa_pure_virtual"]),
    ("__cuferry_malloc", &["malloc", "_Znwm", "_Znam", "_ZnwmRKSt9nothrow_t", "_ZnamRKSt9nothrow_t"]),
    ("__cuferry_free", &["free", "_ZdlPv", "_ZdaPv", "_ZdlPvm", "_ZdaPvm"]),
];

/// What a checked module leaves unused beside a device variable, and before a shared one.
const RED_ZONE: usize = 1024;
const SHARED_RED_ZONE: usize = 4096;

pub fn edit(graph: &Graph<'_>, unit: usize, is_checked: bool) -> String {
    let assembly = &graph.units[unit];
    let thread_locals: HashSet<&str> = assembly.sections.iter().flat_map(|it| &it.thread_locals).copied().collect();
    let replace = |name: &str, section: &str| match graph.resolve(unit, name) {
        None if thread_locals.contains(name) => Some(table::DYNAMIC_SHARED),
        // The replacements themselves call the C library.
        None if !section.starts_with(".text.__cuferry_") => replacement(name, is_checked),
        _ => None,
    };
    let variables = graph.exports.iter().filter(|(owner, export)| *owner == unit && export.kind.is_some());
    let variables: HashSet<&str> = variables.map(|(_, export)| assembly.section_of(export.symbol)).collect();
    let (mut text, mut last_section) = (String::with_capacity(assembly.text.len()), "");
    for statement @ Statement { line, section, word, operands } in assembly::statements(assembly.text) {
        if is_checked && section != last_section && variables.contains(last_section) {
            text += &format!("\t.zero {RED_ZONE}\n");
        }
        last_section = section;
        if word == ".section" && variables.contains(section) {
            // The host may copy to a variable that kernels cannot write.
            text +=
                &line.replacen(".rodata", ".data", 1).replacen(",\"a\"", ",\"aw\"", 1).replacen(",\"aG", ",\"awG", 1);
        } else if is_shared_guard(section) && word == ".section" {
            text += &line.replacen(".tbss", ".tdata", 1).replacen("@nobits", "@progbits", 1);
        } else if is_shared_guard(section) && matches!(word, ".zero" | ".byte" | ".quad") {
            // Shared variables are never constructed, so their flags say from the start that they have been.
            text += "\t.quad 1";
        } else if word == ".ident"
            || (matches!(word, ".hidden" | ".type" | ".weak")
                && operands.split(',').next().and_then(|name| replace(name, "")).is_some())
        {
            continue;
        } else if let Some(call) = hooks::for_device(&statement, is_checked) {
            text += &call;
        } else if let Some(bytes) =
            word.strip_suffix(':').filter(|_| is_checked).and_then(|name| red_zone(graph, unit, name, &variables))
        {
            text += &format!("\t.zero {bytes}\n{line}");
        } else if !statement.has_references() || section.starts_with(".debug") {
            text += line;
        } else if !is_host_initializer(&statement) {
            let mut operands = operands.to_owned();
            for name in assembly::names(statement.operands).collect::<Vec<_>>().into_iter().rev() {
                replace(&statement.operands[name.clone()], section).inspect(|new| operands.replace_range(name, new));
            }
            text.extend(["\t", word, " ", &redirect(&operands)]);
        }
        text.push('\n');
    }
    text
}

fn replacement(name: &str, is_checked: bool) -> Option<&'static str> {
    let checked = hooks::MEMORY_FUNCTIONS.iter().find(|(replaced, ..)| is_checked && *replaced == name).map(|it| it.1);
    checked.or(REPLACEMENTS.iter().find(|(_, replaced)| replaced.contains(&name)).map(|it| it.0))
}

fn is_shared_guard(section: &str) -> bool {
    section.starts_with(".tbss._ZGV") || section == ".tbss.__tls_guard"
}

/// The bytes to leave before a label. `variables` has the sections of the device variables.
fn red_zone(graph: &Graph<'_>, unit: usize, label: &str, variables: &HashSet<&str>) -> Option<usize> {
    let definition @ (_, symbol) = (unit, graph.units[unit].symbol(label).filter(|symbol| symbol.bytes > 0)?);
    let is_variable = variables.contains(graph.section(definition).name);
    table::is_shared(graph, definition)
        .then(|| symbol.bytes.next_multiple_of(SHARED_RED_ZONE))
        .or(is_variable.then_some(RED_ZONE))
}

/// Coverage counters are the one thing that a module sets up.
fn is_host_initializer(&Statement { section, operands, .. }: &Statement<'_>) -> bool {
    let is_for_coverage = ["_sub_I_00100", "_sub_D_00100", "__llvm_gcov"].iter().any(|it| operands.starts_with(it));
    [".init_array", ".fini_array", ".preinit_array", ".ctors", ".dtors"].iter().any(|it| section.starts_with(it))
        && !is_for_coverage
}
