//! Turns preprocessed CUDA C++ into C++.
//!
//! A line marker follows each edit that would move the code after it, so messages and debug information point at the
//! user's lines and columns. What the edits refer to is in cuferry-headers' `cuferry_device/kernel.h`.

mod code;
mod declaration;
mod functions;
mod host_functions;
mod launches;
#[cfg(test)]
mod tests;
mod variables;

use crate::{Error, Result, exports::VariableKind, lexer::Kind};
use code::Code;
use declaration::{Declaration, Shape};
use std::{collections::HashSet, ops::Range};

/// Pragmas that only tune GPU code or nvcc's warnings.
const IGNORED_PRAGMAS: [&str; 5] = ["unroll", "nounroll", "nv_", "hd_warning", "diag_"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Host,
    Device {
        /// Kernels are inlined into the loop over their threads.
        inlines: bool,
        /// Kernels tell the checker of their accesses.
        is_checked: bool,
        /// There is a host pass, which owns the `__managed__` variables.
        has_host: bool,
    },
}

pub struct Rewritten {
    pub source: Vec<u8>,
    /// Compilers ignore a section on a template, so these variables are known by their names.
    pub variable_templates: Vec<(String, VariableKind)>,
    /// Whether anything outside the system's headers is `volatile`.
    pub has_volatile: bool,
}

struct Rewriter<'a> {
    code: Code<'a>,
    target: Target,
    /// Bytes of the source, and what replaces them.
    edits: Vec<(Range<usize>, Vec<u8>)>,
    /// Each enclosing namespace or `extern "C"` block: its name if it has one, and its closing brace.
    namespaces: Vec<(Vec<u8>, usize)>,
    /// The closing brace of the outermost class or function that we are in.
    nested_until: usize,
    /// The end of the outermost braces that we are in, other than those of a namespace or a class.
    body_until: usize,
    /// The names of the functions that have been declared `__device__` without a body.
    device_declarations: HashSet<&'a str>,
    /// The body of the outermost function that, in this pass, is device code.
    device_body: Range<usize>,
    variable_templates: Vec<(String, VariableKind)>,
    has_volatile: bool,
}

pub fn rewrite(source: &[u8], target: Target) -> Result<Rewritten> {
    let mut rewriter = Rewriter {
        code: Code::new(source),
        target,
        edits: Vec::new(),
        namespaces: Vec::new(),
        nested_until: 0,
        body_until: 0,
        device_declarations: HashSet::new(),
        device_body: 0..0,
        variable_templates: Vec::new(),
        has_volatile: false,
    };
    (0..rewriter.code.len()).try_for_each(|at| rewriter.visit(at))?;
    rewriter.drop_pragmas();
    let has_hooks = rewriter.has_volatile || matches!(target, Target::Device { is_checked: true, .. });
    if let Some(at) = (0..rewriter.code.len()).find(|&at| rewriter.code.text(at) == "__cuferry_has_hooks") {
        rewriter.replace(at, has_hooks.to_string());
    }
    Ok(rewriter.finish())
}

/// The files that a preprocessed source was made of.
pub fn included_files(source: &[u8]) -> impl Iterator<Item = &[u8]> {
    let markers = source.split(|&byte| byte == b'\n').filter(|line| line.starts_with(b"# "));
    markers.filter_map(|line| line.split(|&byte| byte == b'"').nth(1))
}

impl Rewriter<'_> {
    fn visit(&mut self, at: usize) -> Result<()> {
        let code = &self.code;
        match code.text(at) {
            "{" => {
                self.open_scope(at);
                self.mark_host_function(at);
            }
            "}" => _ = self.namespaces.pop_if(|(_, end)| *end == at),
            "<" if [1, 2].map(|it| code.text(at + it)) == ["<"; 2] && !matches!(code.before(at), "operator" | "<") => {
                self.launch(at)?;
            }
            "__host__" => self.erase(at..at + 1),
            "__launch_bounds__" => self.erase(at..code.skip(at + 1)),
            "__cluster_dims__" => return Err(self.error(at, "cuferry cc does not support thread block clusters")),
            "__noinline__" if !matches!(code.before(at), "(" | "," | "::") => {
                self.replace(at, "__attribute__((noinline))")
            }
            "__global__" | "__device__" | "__shared__" | "__constant__" | "__managed__" => self.qualifier(at)?,
            "asm" | "__asm" | "__asm__" if self.device_body.contains(&at) => self.inline_ptx(at),
            "volatile" if !self.has_volatile && !code.before(at).contains("asm") => {
                self.has_volatile = !code.origin(at).is_system;
            }
            _ => {}
        }
        Ok(())
    }

    fn qualifier(&mut self, at: usize) -> Result<()> {
        let (code, declaration) = (&self.code, Declaration::around(&self.code, at));
        let has = |word| declaration.has(code, word);
        match (code.text(at), &declaration.shape) {
            ("__global__", &Shape::Function { parameters, body: Some(body) }) => {
                self.kernel(at, &declaration, parameters, body)?;
            }
            ("__shared__", _) => self.shared_variable(at, &declaration),
            ("__managed__", _) => self.variable(at, &declaration, VariableKind::Managed),
            ("__constant__", _) => self.variable(at, &declaration, VariableKind::Constant),
            ("__device__", _) if ["__shared__", "__managed__", "__constant__"].into_iter().any(has) => {
                self.erase(at..at + 1)
            }
            ("__device__", Shape::Variable) => self.variable(at, &declaration, VariableKind::Device),
            ("__device__", &Shape::Function { body: Some(body), .. }) => self.device_function(at, &declaration, body),
            (_, &Shape::Function { parameters, .. }) => {
                self.device_declarations.insert(code.before(parameters));
                self.erase(at..at + 1);
            }
            _ => self.erase(at..at + 1),
        }
        Ok(())
    }

    fn open_scope(&mut self, brace: usize) {
        let code = &self.code;
        let Some(end) = code.partner(brace).filter(|_| brace >= self.nested_until) else { return };
        if code.is(brace.wrapping_sub(1), Kind::Literal) && code.text(brace.wrapping_sub(2)) == "extern" {
            return self.namespaces.push((Vec::new(), end));
        }
        let mut head = (0..brace).rev().take_while(|&at| !matches!(code.text(at), ";" | "{" | "}"));
        match head.find(|&at| code.text(at) == "namespace") {
            Some(keyword) => {
                let is_in_name = |&at: &usize| at < brace && !code.is_specifier_with_arguments(at);
                let name = keyword + 1..(keyword + 1..).find(|at| !is_in_name(at)).unwrap_or(brace);
                self.namespaces.push((code.spell(name), end));
            }
            None => self.nested_until = end,
        }
    }

    fn drop_pragmas(&mut self) {
        for directive in &self.code.directives {
            let text = String::from_utf8_lossy(&self.code.source[directive.0.clone()]);
            let pragma = text[1..].trim_start().strip_prefix("pragma").map(str::trim_start);
            if pragma.is_some_and(|pragma| IGNORED_PRAGMAS.iter().any(|name| pragma.starts_with(name))) {
                self.edits.push((directive.0.clone(), Vec::new()));
            }
        }
    }

    /// Leaves spaces, so that what follows keeps its column.
    fn erase(&mut self, tokens: Range<usize>) {
        for token in self.code.tokens.iter().take(tokens.end).skip(tokens.start) {
            let blanks = self.code.source[token.bytes.clone()].iter().map(|&it| if it == b'\n' { it } else { b' ' });
            self.edits.push((token.bytes.clone(), blanks.collect()));
        }
    }

    fn replace(&mut self, at: usize, text: impl Into<Vec<u8>>) {
        self.edits.extend(self.code.tokens.get(at).map(|token| (token.bytes.clone(), text.into())));
    }

    fn insert_before(&mut self, at: usize, text: impl Into<Vec<u8>>) {
        self.edits.extend(self.code.tokens.get(at).map(|token| (token.bytes.start..token.bytes.start, text.into())));
    }

    fn insert_after(&mut self, at: usize, text: impl Into<Vec<u8>>) {
        self.edits.extend(self.code.tokens.get(at).map(|token| (token.bytes.end..token.bytes.end, text.into())));
    }

    fn error(&self, at: usize, what: &str) -> Error {
        Error { log: format!("{}: error: {what}\n", self.code.place(at)), why: String::new() }
    }

    /// Of two edits to the same bytes, the first counts.
    fn finish(mut self) -> Rewritten {
        self.edits.sort_by_key(|(bytes, _)| (bytes.start, bytes.end));
        let (mut source, mut done) = (Vec::with_capacity(self.code.source.len()), 0);
        for (bytes, text) in self.edits {
            if bytes.start >= done {
                source.extend(&self.code.source[done..bytes.start]);
                source.extend(&text);
                if text.len() != bytes.len() && !text.is_empty() {
                    source.extend(self.code.return_to(bytes.end));
                }
                done = bytes.end;
            }
        }
        source.extend(&self.code.source[done..]);
        Rewritten { source, variable_templates: self.variable_templates, has_volatile: self.has_volatile }
    }
}
