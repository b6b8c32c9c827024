//! What the checker may ask the runtime.

use crate::{
    api::graph,
    pointer::{self, Memory},
    state::{captures, runtime, streams},
};
use cuferry_core::{
    calls::{NodeWork, StreamHandle},
    hal::PointerInfo,
};
use std::sync::Once;

const PAGEABLE_MEMORY_ACCESS: i32 = 88;

pub struct RuntimeFrontEnd;

/// Starts the checker, if it is wanted and has not started.
#[inline]
pub fn serve() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| cuferry_check::serve(&RuntimeFrontEnd));
}

/// The checker's number for a device's context.
pub fn context_of(ordinal: usize) -> usize {
    ordinal + 1
}

impl cuferry_check::FrontEnd for RuntimeFrontEnd {
    fn is_linked(&self) -> bool {
        true
    }

    fn context(&self) -> usize {
        context_of(runtime::started().map_or(0, |runtime| runtime.current_ordinal()))
    }

    fn pointer(&self, address: usize) -> Option<PointerInfo> {
        let device = runtime::started()?.open_devices().next()?;
        match pointer::find(&device, address) {
            Ok(Memory::Known(info)) => Some(info),
            _ => None,
        }
    }

    fn is_array(&self, handle: usize) -> bool {
        runtime::started().is_some_and(|runtime| runtime.arrays.get(handle).is_some())
    }

    fn is_on_cpu_device(&self) -> bool {
        let device = runtime::started().and_then(|runtime| runtime.open_devices().next());
        device.is_some_and(|device| !device.engine.properties().capabilities.gpu_code)
    }

    fn is_capturing(&self, stream: StreamHandle) -> bool {
        captures::has_captured()
            && streams::find(stream).is_ok_and(|it| it.device.backend().is_capturing(it.raw) == Ok(true))
    }

    fn last_captured(&self, stream: StreamHandle) -> Option<(usize, NodeWork)> {
        graph::watched::last_captured(stream)
    }

    fn kernels_reach_pageable(&self) -> bool {
        runtime::started()
            .is_some_and(|it| it.inventory.attribute(it.current_ordinal(), PAGEABLE_MEMORY_ACCESS) == Ok(1))
    }
}
