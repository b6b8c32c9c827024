//! The table by which the executor finds a module's contents. cuferry-hal's `cpu/executor/abi.rs` has its layout.

use super::{
    graph::{Definition, Graph, Reach},
    thread_locals::{self, FINDER},
    unsupported_message,
};
use crate::{
    Error, Result,
    assembly::quote,
    exports::{Export, VariableKind, demangle},
};
use std::collections::{BTreeMap, BTreeSet, HashSet};

pub const VERSION: usize = 2;
pub const SYMBOL: &str = "cuferry_module";
pub const DYNAMIC_SHARED: &str = "__cuferry_dynamic_shared";

const MAX_STATIC_SHARED_BYTES: usize = 48 << 10;
const MAX_SHARED_BYTES: usize = 227 << 10;
const MAX_CONSTANT_BYTES: usize = 64 << 10;
/// On each side of shared memory, so that a kernel that just misses it damages nothing else.
const PADDING_BYTES: usize = 16 << 10;

pub struct Contents<'a> {
    graph: &'a Graph<'a>,
    kernels: Vec<Kernel<'a>>,
    /// Each warning, with one of the kernels that it concerns.
    warnings: BTreeMap<String, &'a str>,
    has_shared: bool,
    has_dynamic_shared: bool,
}

struct Kernel<'a> {
    marker: Definition<'a>,
    export: &'a Export<'a>,
    static_shared_bytes: usize,
    shared: Vec<Definition<'a>>,
}

impl<'a> Contents<'a> {
    /// Refuses what a GPU's linker would, and what cuferry cannot run.
    pub fn of(graph: &'a Graph<'a>) -> Result<Self> {
        let whole = graph.reach(graph.exports.iter().map(|(unit, export)| (*unit, export.symbol)));
        let shared_in =
            |reach: &Reach<'a>| reach.defined.iter().copied().filter(|&it| is_shared(graph, it)).collect::<Vec<_>>();
        let all_shared = shared_in(&whole);
        let exported: HashSet<_> = graph.exports.iter().map(|(unit, export)| (*unit, export.symbol.name)).collect();

        let (mut kernels, mut errors, mut warnings) = (Vec::new(), BTreeSet::new(), BTreeMap::new());
        for (unit, export) in graph.exports.iter().filter(|(_, export)| export.kind.is_none()) {
            let (marker, name) = ((*unit, export.symbol), &export.name);
            let reach = graph.reach([marker]);
            let shared = shared_in(&reach);
            let static_shared_bytes = shared.iter().map(|(_, symbol)| symbol.bytes).sum();
            if static_shared_bytes > MAX_STATIC_SHARED_BYTES {
                let limit = format!("the limit is {MAX_STATIC_SHARED_BYTES}: more has to be dynamic");
                errors.insert(format!(
                    "error: `{name}` has {static_shared_bytes} bytes of static shared memory, and {limit}"
                ));
            }
            errors.extend(reach.undefined.iter().filter_map(|symbol| refuse_undefined(symbol, name)));
            warnings.extend(reach.notes.iter().filter_map(|note| Some((unsupported_message(note)?, name.as_str()))));
            for &(_, symbol) in
                reach.defined.iter().filter(|&&it| is_variable(graph, it) && !exported.contains(&(it.0, it.1.name)))
            {
                let variable = demangle(symbol.name);
                errors.insert(format!(
                    "error: `{name}` uses the host's variable `{variable}`: make it __device__, or pass it"
                ));
            }
            let shared = if reach.has_indirect_call { all_shared.clone() } else { shared };
            kernels.push(Kernel { marker, export, static_shared_bytes, shared });
        }
        errors.extend(
            whole
                .undefined
                .iter()
                .filter(|_| errors.is_empty())
                .filter_map(|it| refuse_undefined(it, "a device variable"))
                .collect::<Vec<_>>(),
        );

        let constants = graph.exports.iter().filter(|(_, export)| export.kind == Some(VariableKind::Constant));
        let constant_bytes: usize = constants.map(|(_, export)| export.symbol.bytes).sum();
        if constant_bytes > MAX_CONSTANT_BYTES && graph.units.len() == 1 {
            errors.insert(format!(
                "error: there are {constant_bytes} bytes of __constant__ data, and the limit is {MAX_CONSTANT_BYTES}"
            ));
        }
        if !errors.is_empty() {
            return Err(Error { log: errors.into_iter().map(|line| line + "\n").collect(), why: String::new() });
        }
        let has_dynamic_shared = whole.has_dynamic_shared;
        Ok(Self {
            graph,
            kernels,
            warnings,
            has_shared: has_dynamic_shared || !all_shared.is_empty(),
            has_dynamic_shared,
        })
    }

    pub fn warnings(&self) -> String {
        let line = |(message, kernel)| format!("{message}, so on a GPU the kernel `{kernel}` cannot call it\n");
        self.warnings.iter().map(line).collect()
    }

    /// Global names for those of a unit's static symbols that the table refers to.
    pub fn aliases(&self, unit: usize) -> String {
        let exports = self.graph.exports.iter().map(|(unit, export)| (*unit, export.symbol));
        let all = exports.chain(self.kernels.iter().flat_map(|kernel| kernel.shared.iter().copied()));
        let locals = all.filter(|(owner, symbol)| *owner == unit && !symbol.is_global);
        let lines =
            locals.map(|it| format!("\t.globl {0}\n\t.hidden {0}\n\t.set {0}, {1}\n", global_name(it), it.1.name));
        lines.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn padding(&self) -> usize {
        if self.has_shared { PADDING_BYTES } else { 0 }
    }
}

/// What the linker must place before the units.
pub fn head(contents: &Contents<'_>) -> String {
    let padding = contents.padding() + 1;
    thread_locals::definitions()
        + &format!(
            "\t.section .tbss,\"awT\",@nobits\n\t.globl __cuferry_padding\n__cuferry_padding:\n\t.zero {padding}\n"
        )
}

pub fn table(contents: &Contents<'_>, needs_avx2: bool, is_checked: bool) -> String {
    let dynamic_bytes = if contents.has_dynamic_shared { MAX_SHARED_BYTES } else { 0 };
    let (mut strings, mut kernels, mut variables, mut shared) =
        (String::new(), String::new(), String::new(), String::new());
    let mut string = |text: &str| {
        let label = format!(".Lstring{}", strings.len());
        strings += &format!("{label}: .string {}\n", quote(text.as_bytes()));
        label
    };
    for (number, kernel) in contents.kernels.iter().enumerate() {
        let (key, name, entry) = (string(&kernel.export.key), string(&kernel.export.name), global_name(kernel.marker));
        let (bytes, count) = (kernel.static_shared_bytes, kernel.shared.len());
        kernels += &format!("\t.quad {key}, {name}, {entry}, {bytes}, .Lshared{number}, {count}\n");
        shared += &format!(".Lshared{number}:\n");
        for &variable @ (_, symbol) in &kernel.shared {
            let name = demangle(symbol.name);
            let name = string(name.rsplit("::").next().unwrap_or(&name));
            shared += &format!("\t.quad {name}, {}@dtpoff, {}\n", global_name(variable), symbol.bytes);
        }
    }
    for (unit, Export { symbol, kind, key, name }) in &contents.graph.exports {
        let address = global_name((*unit, *symbol));
        variables.extend(kind.map(|kind| {
            format!("\t.quad {}, {}, {address}, {}, {}\n", string(key), string(name), symbol.bytes, kind as u8)
        }));
    }
    let (kernel_count, variable_count) = (contents.kernels.len(), variables.lines().count());
    let ([needs_avx2, is_checked], area_bytes) =
        ([needs_avx2, is_checked].map(u8::from), dynamic_bytes + contents.padding());
    // In a checked module, dynamic shared memory does not follow a static variable closely.
    let gap = usize::from(is_checked) * contents.padding();
    format!(
        "\t.section .tbss,\"awT\",@nobits\n\t.zero {gap}\n\t.balign 1024\n\t.globl {DYNAMIC_SHARED}\n\t.hidden {DYNAMIC_SHARED}\n\
         {DYNAMIC_SHARED}:\n\t.zero {area_bytes}\n__cuferry_end:\n\t.zero 1\n\
         \t.section .rodata\n{strings}\
         \t.section .data.rel.ro,\"aw\"\n\t.balign 8\n\t.globl {SYMBOL}\n{SYMBOL}:\n\
         \t.quad {VERSION}, {needs_avx2}, {is_checked}, __ehdr_start, _end, {FINDER}, __cuferry_enter\n\
         \t.quad __cuferry_padding@dtpoff, __cuferry_end@dtpoff, {DYNAMIC_SHARED}@dtpoff, {dynamic_bytes}\n\
         \t.quad .Lkernels, {kernel_count}, .Lvariables, {variable_count}\n\
         .Lkernels:\n{kernels}.Lvariables:\n{variables}{shared}"
    )
}

fn global_name((unit, symbol): Definition<'_>) -> String {
    if symbol.is_global { symbol.name.into() } else { format!("{}.cuferry{unit}", symbol.name) }
}

/// Thread-local variables are shared memory, except for the headers' own and the flags of initialisers.
pub fn is_shared(graph: &Graph<'_>, definition @ (_, symbol): Definition<'_>) -> bool {
    let (section, name) = (graph.section(definition).name, demangle(symbol.name));
    let is_ours = name.starts_with("cuferry::") || ["threadIdx", "blockIdx", "blockDim", "gridDim"].contains(&&*name);
    let is_flag = symbol.name.starts_with("_ZGV") || symbol.name == "__tls_guard";
    (section.starts_with(".tbss") || section.starts_with(".tdata")) && symbol.bytes > 0 && !is_ours && !is_flag
}

/// Whether it is a writable variable that the program declared outside any function.
fn is_variable(graph: &Graph<'_>, definition @ (_, symbol): Definition<'_>) -> bool {
    let section = graph.section(definition).name;
    let is_writable =
        section.starts_with(".bss") || (section.starts_with(".data") && !section.starts_with(".data.rel.ro"));
    is_writable && !symbol.name.contains('.') && !["_ZZ", "_ZG", "__"].iter().any(|it| symbol.name.starts_with(it))
}

fn refuse_undefined(symbol: &str, user: &str) -> Option<String> {
    let is_runtime =
        symbol.strip_prefix("cuda").is_some_and(|rest| rest.starts_with(|it: char| it.is_ascii_uppercase()));
    let refusal = "and cuferry cc does not support dynamic parallelism";
    match symbol {
        "__cudaPushCallConfiguration" => Some(format!("error: `{user}` launches a kernel, {refusal}")),
        _ if is_runtime => Some(format!("error: `{user}` calls {symbol}, {refusal}")),
        _ => unsupported_message(symbol).map(|message| format!("{message}, which `{user}` reaches")),
    }
}
