//! User objects: things of the program's that last as long as it, or any graph or launch, refers to them.

use super::{State, structure::dead};
use crate::{
    cpu::{Outcome, Refusal, new_handle},
    graphs::{HostNode, RawGraph, RawUserObject},
};
use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    thread,
};

const NO_DESTRUCTOR_SYNC: u32 = 1;
const MOVE: u32 = 1;

/// Calls the destructor when it is dropped.
pub struct Object(HostNode);

impl Drop for Object {
    fn drop(&mut self) {
        let HostNode { function: Some(function), data } = self.0 else { return };
        // Not on this thread, which may hold our locks or the program's.
        // SAFETY: whoever made the object vouched for its destructor.
        _ = thread::Builder::new().name("cuferry-object".into()).spawn(move || unsafe { function(data) });
    }
}

/// How many references one owner has to each object.
#[derive(Clone, Default)]
pub struct References(HashMap<RawUserObject, (Arc<Object>, u64)>);

/// An object, and the program's own references to it.
pub struct Entry {
    object: Weak<Object>,
    own: References,
}

impl References {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn add(&mut self, handle: RawUserObject, object: Arc<Object>, count: u32) {
        self.0.entry(handle).or_insert((object, 0)).1 += u64::from(count);
    }

    fn remove(&mut self, handle: RawUserObject, count: u32) -> Outcome {
        let held = self.0.get(&handle).map_or(0, |it| it.1);
        match held.checked_sub(count.into()) {
            None => return Err(Refusal::invalid(format!("{count} references cannot be taken from {held}"))),
            Some(0) => _ = self.0.remove(&handle),
            Some(left) => _ = self.0.entry(handle).and_modify(|it| it.1 = left),
        }
        Ok(())
    }
}

fn check_count(count: u32) -> Outcome {
    match count > 0 {
        true => Ok(()),
        false => Err(Refusal::invalid("a count of references cannot be 0")),
    }
}

impl State {
    pub fn create_object(&mut self, destructor: HostNode, count: u32, flags: u32) -> Outcome<RawUserObject> {
        check_count(count)?;
        if flags != NO_DESTRUCTOR_SYNC || destructor.function.is_none() {
            return Err(Refusal::invalid("a user object needs a destructor, and cudaUserObjectNoDestructorSync"));
        }
        let (handle, object) = (RawUserObject(new_handle()), Arc::new(Object(destructor)));
        let mut entry = Entry { object: Arc::downgrade(&object), own: References::default() };
        entry.own.add(handle, object, count);
        self.objects.retain(|_, other| other.object.strong_count() > 0);
        self.objects.insert(handle, entry);
        Ok(handle)
    }

    pub fn retain(&mut self, handle: RawUserObject, count: u32, graph: Option<(RawGraph, u32)>) -> Outcome {
        check_count(count)?;
        if count > i32::MAX as u32 {
            return Err(Refusal::invalid(format!("{count} references are more than INT_MAX")));
        }
        let object = self.objects.get(&handle).and_then(|entry| entry.object.upgrade());
        let object = object.ok_or_else(|| dead("user object", handle.0))?;
        if let Some((graph, flags)) = graph {
            self.graph(graph)?;
            match flags {
                0 => {}
                MOVE => self.release(handle, count, None)?,
                _ => return Err(Refusal::invalid(format!("the flags are {flags}; give 0 or cudaGraphUserObjectMove"))),
            }
        }
        self.references(handle, graph.map(|it| it.0)).map(|references| references.add(handle, object, count))
    }

    pub fn release(&mut self, handle: RawUserObject, count: u32, graph: Option<RawGraph>) -> Outcome {
        check_count(count)?;
        let references = self.references(handle, graph)?;
        // As on a GPU, a graph that has no reference has nothing to release.
        if graph.is_some() && !references.0.contains_key(&handle) { Ok(()) } else { references.remove(handle, count) }
    }

    /// A graph's references, or else the program's.
    fn references(&mut self, handle: RawUserObject, graph: Option<RawGraph>) -> Outcome<&mut References> {
        match graph {
            Some(graph) => Ok(&mut self.graph_mut(graph)?.objects),
            None => self.objects.get_mut(&handle).map(|it| &mut it.own).ok_or_else(|| dead("user object", handle.0)),
        }
    }
}
