//! What a kernel can reach, across the files that are linked.

use super::DeviceUnit;
use crate::{
    assembly::{Assembly, Section, Symbol},
    exports::{self, Export},
};
use std::collections::{BTreeSet, HashMap, HashSet};

pub struct Graph<'a> {
    pub units: Vec<Assembly<'a>>,
    /// Each with its unit. What several units define is listed once.
    pub exports: Vec<(usize, Export<'a>)>,
    globals: HashMap<&'a str, usize>,
}

/// A symbol, with the unit that defines it.
pub type Definition<'a> = (usize, Symbol<'a>);

#[derive(Default)]
pub struct Reach<'a> {
    pub defined: Vec<Definition<'a>>,
    pub undefined: BTreeSet<&'a str>,
    pub notes: BTreeSet<&'a str>,
    pub has_dynamic_shared: bool,
    pub has_indirect_call: bool,
}

impl<'a> Graph<'a> {
    pub fn new(units: &'a [DeviceUnit]) -> Self {
        let mut graph = Self { units: Vec::new(), exports: Vec::new(), globals: HashMap::new() };
        for (number, unit) in units.iter().enumerate() {
            let assembly = Assembly::parse(&unit.assembly);
            let found = exports::find(&assembly, &unit.variable_templates, unit.id.as_deref());
            let is_new =
                |export: &Export<'_>| !export.symbol.is_global || !graph.globals.contains_key(export.symbol.name);
            graph.exports.extend(found.into_iter().filter(is_new).map(|export| (number, export)).collect::<Vec<_>>());
            for symbol in assembly.symbols.iter().filter(|symbol| symbol.is_global) {
                graph.globals.entry(symbol.name).or_insert(number);
            }
            graph.units.push(assembly);
        }
        graph
    }

    /// What a name means in a unit. As in the system's linker, the first global definition counts.
    pub fn resolve(&self, unit: usize, name: &str) -> Option<Definition<'a>> {
        let is_local = self.units[unit].symbol(name).is_some_and(|symbol| !symbol.is_global);
        let unit = if is_local { unit } else { *self.globals.get(name)? };
        Some((unit, self.units[unit].symbol(name)?))
    }

    pub fn section(&self, (unit, symbol): Definition<'_>) -> &Section<'a> {
        &self.units[unit].sections[symbol.section]
    }

    pub fn reach(&self, roots: impl IntoIterator<Item = Definition<'a>>) -> Reach<'a> {
        let mut reach = Reach::default();
        let (mut pending, mut symbols, mut sections) = (Vec::from_iter(roots), HashSet::new(), HashSet::new());
        while let Some(definition @ (unit, symbol)) = pending.pop() {
            reach.defined.extend(symbols.insert((unit, symbol.name)).then_some(definition));
            if !sections.insert((unit, symbol.section)) {
                continue;
            }
            let section = self.section(definition);
            reach.has_indirect_call |= section.has_indirect_call;
            reach.notes.extend(&section.notes);
            for name in &section.references {
                match self.resolve(unit, name) {
                    Some(definition) => pending.push(definition),
                    None if section.thread_locals.contains(name) => reach.has_dynamic_shared = true,
                    None => _ = reach.undefined.insert(name),
                }
            }
        }
        reach
    }
}
