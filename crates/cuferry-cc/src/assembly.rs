//! Reads the assembly that the host's compiler makes: which symbols it defines, and what refers to what.
//!
//! Each function and each variable has a section of its own, so sections are the nodes of the graph.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

#[derive(Default)]
pub struct Assembly<'a> {
    pub text: &'a str,
    pub sections: Vec<Section<'a>>,
    /// In the order of their definitions.
    pub symbols: Vec<Symbol<'a>>,
    numbers: HashMap<&'a str, usize>,
}

#[derive(Default)]
pub struct Section<'a> {
    pub name: &'a str,
    pub references: Vec<&'a str>,
    /// Those of the references that are to thread-local variables.
    pub thread_locals: Vec<&'a str>,
    pub has_indirect_call: bool,
    /// The strings of its `.ident` directives.
    pub notes: Vec<&'a str>,
}

#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    pub name: &'a str,
    pub section: usize,
    pub bytes: usize,
    pub is_global: bool,
}

/// One line, and the section that it is in.
pub struct Statement<'a> {
    pub line: &'a str,
    pub section: &'a str,
    /// A directive, an instruction, or a label with its colon.
    pub word: &'a str,
    pub operands: &'a str,
}

impl<'a> Assembly<'a> {
    pub fn parse(text: &'a str) -> Self {
        let mut this = Self { text, ..Self::default() };
        let (mut sections, mut globals, mut sizes) = (HashMap::new(), HashSet::new(), HashMap::new());
        for statement in statements(text).filter(|it| !it.section.starts_with(".debug")) {
            let Statement { word, operands, .. } = statement;
            let mut fields = operands.split(',').map(str::trim);
            let (first, second) = (fields.next().unwrap_or(""), fields.next().unwrap_or(""));
            // An alias or a common symbol is a node by itself.
            let name = match word {
                ".set" => first,
                ".comm" => ".bss",
                _ => statement.section,
            };
            let section = *sections.entry(name).or_insert_with(|| {
                this.sections.push(Section { name, ..Section::default() });
                this.sections.len() - 1
            });
            let mut define = |name| this.symbols.push(Symbol { name, section, bytes: 0, is_global: false });
            match word {
                ".globl" | ".weak" => _ = globals.insert(first),
                ".size" => sizes.extend(second.parse::<usize>().map(|bytes| (first, bytes))),
                ".comm" => define(first),
                ".ident" => this.sections[section].notes.push(first.trim_matches('"')),
                ".set" => {
                    define(first);
                    this.sections[section].references.push(second);
                }
                _ if word.ends_with(':') => define(word.trim_end_matches(':')),
                _ if statement.has_references() => this.sections[section].note(&statement),
                _ => {}
            }
        }
        for (number, symbol) in this.symbols.iter_mut().enumerate() {
            (symbol.is_global, symbol.bytes) =
                (globals.contains(symbol.name), sizes.get(symbol.name).copied().unwrap_or(0));
            this.numbers.insert(symbol.name, number);
        }
        this
    }

    pub fn symbol(&self, name: &str) -> Option<Symbol<'a>> {
        self.numbers.get(name).map(|&number| self.symbols[number])
    }

    pub fn section_of(&self, symbol: Symbol<'_>) -> &'a str {
        self.sections[symbol.section].name
    }
}

impl<'a> Section<'a> {
    fn note(&mut self, &Statement { word, operands, .. }: &Statement<'a>) {
        // A jump through a register may also be a `switch`, which does no harm.
        self.has_indirect_call |=
            operands.contains('*') && ["call", "jmp", "notrack"].iter().any(|it| word.starts_with(it));
        for name in names(operands) {
            let modifier = operands[name.end..].strip_prefix('@').map(str::to_ascii_lowercase);
            self.thread_locals.extend(
                modifier.filter(|it| it.starts_with("tls") || it.contains("tpoff")).map(|_| &operands[name.clone()]),
            );
            self.references.push(&operands[name]);
        }
    }
}

impl Statement<'_> {
    /// Whether it is an instruction, or data that may be an address.
    pub fn has_references(&self) -> bool {
        matches!(self.word, ".quad" | ".long") || !(self.word.starts_with(['.', '#']) || self.word.ends_with(':'))
    }
}

pub fn statements(text: &str) -> impl Iterator<Item = Statement<'_>> {
    let (mut section, mut previous, mut pushed) = (".text", ".text", Vec::new());
    text.lines().map(move |line| {
        let (word, operands) = line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), ""));
        let operands = operands.split('#').next().unwrap_or("").trim();
        let named = || operands.split(',').next().unwrap_or("").trim().trim_matches('"');
        pushed.extend((word == ".pushsection").then_some(section));
        match word {
            ".text" | ".data" | ".bss" => (section, previous) = (word, section),
            ".section" | ".pushsection" => (section, previous) = (named(), section),
            ".popsection" => section = pushed.pop().unwrap_or(section),
            ".previous" => (section, previous) = (previous, section),
            _ => {}
        }
        Statement { line, section, word, operands }
    })
}

/// Where the symbols are in some operands, leaving out registers, numbers and modifiers such as `@PLT`.
pub fn names(operands: &str) -> impl Iterator<Item = Range<usize>> {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$' | 0x80..);
    let (bytes, mut end) = (operands.as_bytes(), 0);
    let words = std::iter::from_fn(move || {
        let start = end + bytes[end..].iter().position(|byte| is_in_name(byte) && *byte != b'$')?;
        end = start + bytes[start..].iter().take_while(|byte| is_in_name(byte)).count();
        Some(start..end)
    });
    words.filter(|word| !bytes[word.start].is_ascii_digit() && !matches!(bytes[..word.start].last(), Some(b'%' | b'@')))
}

/// A string for `.string` or `.incbin`.
pub fn quote(text: &[u8]) -> String {
    let escaped = text.iter().map(|&byte| match byte {
        b' '..=b'~' if !matches!(byte, b'"' | b'\\') => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

#[test]
fn it_finds_definitions_and_references_in_both_compilers_styles() {
    let assembly = Assembly::parse(
        "\t.section\t.text.f,\"ax\",@progbits\n\t.globl\tf   # -- Begin\nf:   # @f\n\tleaq\ts@TLSLD(%rip), %rdi # g\n\
         \tcall\t*16(%rax)\n\tmovl $t+4, %eax\n\t.string \"u\"\n\t.section .tbss.s,\"awT\",@nobits\n\t.size\ts, 64\ns:\n",
    );
    let [f, s] = ["f", "s"].map(|name| assembly.symbol(name).unwrap());
    assert_eq!((f.is_global, s.is_global, s.bytes, assembly.section_of(s)), (true, false, 64, ".tbss.s"));
    let Section { references, thread_locals, has_indirect_call, .. } = &assembly.sections[f.section];
    assert_eq!((&references[..], &thread_locals[..], *has_indirect_call), (&["s", "t"][..], &["s"][..], true));
}
