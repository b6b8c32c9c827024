//! Graphs. The back end has them, and these functions only translate their arguments.

mod any_node;
mod capture;
mod executable;
mod nodes;
mod parameters;
mod structure;
mod user_objects;
pub mod watched;

use crate::{abi::In, error::Result, state::runtime};
use cuferry_core::hal::{
    self,
    graphs::{EdgeData, Link, RawNode},
    services::Services,
};

/// Makes a call on the thread's device.
fn ask<T>(call: impl FnOnce(&dyn Services) -> hal::Result<T>) -> Result<T> {
    Ok(call(&*runtime::current()?.services)?)
}

/// Pairs nodes with the data of their edges, which are ordinary if there is no list of it.
fn links(nodes: In<RawNode>, data: In<EdgeData>, count: usize) -> Result<Vec<Link>> {
    let (nodes, data) =
        (nodes.list(count, "nodes")?, data.list(if data.is_null() { 0 } else { count }, "edges' data")?);
    Ok(nodes.iter().enumerate().map(|(index, &node)| (node, data.get(index).copied().unwrap_or_default())).collect())
}
