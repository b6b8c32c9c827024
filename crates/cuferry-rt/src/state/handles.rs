//! Tracks the handles given to the program, so that a destroyed one never reaches the driver, which would crash.

use crate::{
    codes,
    error::{Error, Result},
};
use parking_lot::RwLock;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// The driver reuses its handles, so few distinct ones are ever dead.
const MOST_DEAD: usize = 1 << 16;
/// How many destroyed streams, and as many events, are kept alive in the driver so that it cannot reuse their handles.
const MOST_RETIRED: usize = 64;

/// Live objects of one kind.
pub struct Handles<T> {
    kind: &'static str,
    state: RwLock<State<T>>,
}

struct State<T> {
    live: BTreeMap<usize, T>,
    dead: BTreeSet<usize>,
    /// Dead to the program, and still alive in the driver. Oldest first.
    retired: VecDeque<(usize, T)>,
}

impl<T: Clone> Handles<T> {
    pub const fn new(kind: &'static str) -> Self {
        Self {
            kind,
            state: RwLock::new(State { live: BTreeMap::new(), dead: BTreeSet::new(), retired: VecDeque::new() }),
        }
    }

    pub fn insert(&self, handle: usize, object: T) {
        let mut state = self.state.write();
        state.dead.remove(&handle);
        state.live.insert(handle, object);
    }

    #[inline]
    pub fn get(&self, handle: usize) -> Option<T> {
        self.state.read().live.get(&handle).cloned()
    }

    pub fn find(&self, handle: usize) -> Result<T> {
        self.get(handle).ok_or_else(|| self.refusal(handle))
    }

    /// Whether a handle that is not ours could be one that another library got from the driver.
    pub fn may_be_foreign(&self, handle: usize) -> bool {
        handle.is_multiple_of(align_of::<usize>())
            && !self.state.read().dead.contains(&handle)
            && crate::mapped::is_mapped(handle)
    }

    pub fn remove(&self, handle: usize) -> Result<T> {
        let removed = self.state.write().bury(handle);
        removed.ok_or_else(|| self.refusal(handle))
    }

    /// Changes an object, if it is live.
    pub fn change(&self, handle: usize, change: impl FnOnce(&mut T)) {
        if let Some(object) = self.state.write().live.get_mut(&handle) {
            change(object);
        }
    }

    /// Removes a stream or event that is destroyed at once. The driver may then give its handle to another library.
    pub fn remove_for_good(&self, handle: usize) -> Result<T> {
        self.remove(handle).inspect(|_| _ = self.state.write().dead.remove(&handle))
    }

    /// Removes a stream or event, but delays its destruction. Returns an older one, for the caller to destroy now.
    ///
    /// After destruction the driver may reuse the handle for another library, so it can no longer be refused.
    pub fn retire(&self, handle: usize) -> Result<Option<T>> {
        let mut state = self.state.write();
        let Some(object) = state.bury(handle) else {
            drop(state);
            return Err(self.refusal(handle));
        };
        state.retired.push_back((handle, object));
        let oldest = if state.retired.len() > MOST_RETIRED { state.retired.pop_front() } else { None };
        Ok(oldest.map(|(handle, object)| {
            state.dead.remove(&handle);
            object
        }))
    }

    /// Returns every retired object, for the caller to destroy now.
    pub fn take_retired(&self) -> Vec<T> {
        let State { dead, retired, .. } = &mut *self.state.write();
        retired.drain(..).inspect(|(handle, _)| _ = dead.remove(handle)).map(|(_, object)| object).collect()
    }

    /// Removes live and retired objects alike.
    pub fn remove_all(&self, is_one: impl Fn(&T) -> bool) -> Vec<T> {
        let mut state = self.state.write();
        let handles: Vec<usize> = state.live.iter().filter(|(_, it)| is_one(it)).map(|(&handle, _)| handle).collect();
        let (retired, others): (VecDeque<_>, _) = state.retired.drain(..).partition(|(_, it)| is_one(it));
        state.retired = others;
        handles.into_iter().filter_map(|handle| state.bury(handle)).chain(retired.into_iter().map(|it| it.1)).collect()
    }

    #[cold]
    pub fn refusal(&self, handle: usize) -> Error {
        let kind = self.kind;
        let why = match handle {
            0 => format!("the {kind} is null"),
            _ if self.state.read().dead.contains(&handle) => format!("{kind} {handle:#x} was destroyed"),
            _ => format!("{handle:#x} is no live {kind}"),
        };
        Error::new(codes::INVALID_HANDLE, why)
    }
}

impl<T> State<T> {
    fn bury(&mut self, handle: usize) -> Option<T> {
        let object = self.live.remove(&handle)?;
        if self.dead.len() == MOST_DEAD {
            self.dead.pop_first();
        }
        self.dead.insert(handle);
        Some(object)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_is_refused_just_as_long_as_the_driver_cannot_reuse_it() {
        let objects = [0_usize; MOST_RETIRED + 1];
        let (handles, address) = (Handles::new("stream"), |index: usize| &raw const objects[index] as usize);
        for index in 0..=MOST_RETIRED {
            handles.insert(address(index), index);
            let to_destroy = handles.retire(address(index)).ok();
            assert_eq!(to_destroy, Some((index == MOST_RETIRED).then_some(0)));
            assert!(!handles.may_be_foreign(address(index)) && handles.retire(address(index)).is_err());
        }
        assert!(handles.may_be_foreign(address(0)) && !handles.may_be_foreign(address(1)));
        assert_eq!(handles.remove_all(|_| true), Vec::from_iter(1..=MOST_RETIRED));
    }
}
