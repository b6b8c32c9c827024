//! The engine under every front end of cuferry.
//!
//! Every copy takes one path: **describe** two [`Region`]s, **validate** and **simplify** them into a [`Transfer`],
//! **plan** a [`Route`], and **run** it with an [`Engine`]. All but the last step are safe code over integers.
//!
//! An `Engine` works on pointers and streams that it did not create, and stages in the caller. Two optional layers
//! sit on it: [`memory`] owns and pools allocations, and [`order`] owns streams, stages in the background, and orders
//! work by the bytes that it touches.
//!
//! This crate is internal and has no stable API.

mod backoff;
pub mod calls;
mod driver;
mod engine;
mod error;
mod events;
mod host;
pub mod layout;
pub mod memory;
pub mod observer;
pub mod order;
mod plan;
mod platform;
mod reason;
mod request;
mod settings;
mod staging;
mod sync;
mod units;

pub use cuferry_hal as hal;
pub use engine::{
    Activity, Batch, Blocking, Call, DelayedCall, Engine, Operation, PageableCopy, Paused, StreamId, Submission,
    is_exiting,
};
pub use error::{Error, ErrorKind, Result};
pub use events::Event;
pub use host::{
    pages::Mapping,
    stack::{is_low as stack_is_low, with_roomy_stack},
    vector::{LINE, prefetch},
};
pub use plan::{Conditions, Leg, Plan, Route};
pub use platform::Choice;
pub use reason::{Outcome, Reason};
pub use request::{ArrayBox, Endpoint, Place, Region, Transfer};
pub use settings::{Fallback, Settings};
pub use staging::RING_BYTES;
pub use units::Bytes;
