//! The runtime's descriptions of nodes, to the back end's and back.

use crate::{
    abi::{Dim3, In},
    api::{
        copy::Volume,
        kernel,
        symbol::{Other, Part},
    },
    call::Invocation,
    codes,
    error::{Error, Result, require},
    pointer,
    state::{
        device::Device,
        program::{self, Item, ItemKind},
        runtime, streams,
    },
    transfer,
};
use cuferry_core::{
    calls::{Kind, Memcpy},
    hal::{
        LaunchShape, RawEvent, RawFunction,
        graphs::{AllocationNode, FillNode, HostNode, KernelNode, Node},
        pools::Access,
    },
};
use std::sync::Arc;

/// `cudaKernelNodeParams`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct KernelParameters {
    function: usize,
    grid: Dim3,
    block: Dim3,
    shared_bytes: u32,
    arguments: usize,
    extra: usize,
}

impl KernelParameters {
    pub fn of(KernelNode { function, shape, arguments, extra }: KernelNode) -> Result<Self> {
        let why = "the node's kernel is another library's, and so has no function in this program";
        let (item, _) = owner_of(function).ok_or_else(|| Error::new(codes::INVALID_FUNCTION, why))?;
        let (grid, block, shared_bytes) = (Dim3(shape.grid), Dim3(shape.block), shape.shared_bytes as u32);
        Ok(Self { function: item.host, grid, block, shared_bytes, arguments, extra })
    }
}

/// The program's kernel behind a handle, and the device that it is on.
pub fn owner_of(function: RawFunction) -> Option<(Arc<Item>, Arc<Device>)> {
    runtime::started()?.open_devices().find_map(|device| {
        let host = *device.loaded.0.read().iter().find(|(_, raw)| **raw == function.as_raw())?.0;
        Some((program::find(host).filter(|item| item.kind == ItemKind::Kernel)?, device))
    })
}

pub fn kernel(given: In<KernelParameters>) -> Result<Node> {
    let KernelParameters { function, grid: Dim3(grid), block: Dim3(block), shared_bytes, arguments, extra } =
        given.get("the parameters")?;
    let function = kernel::find(function)?.kernel_on(&*runtime::current()?)?;
    let shape = LaunchShape { grid, block, shared_bytes: shared_bytes as usize };
    Ok(Node::Kernel(KernelNode { function, shape, arguments, extra }))
}

pub fn volume(given: In<Volume>) -> Result<Node> {
    let volume = given.get("the parameters")?;
    volume.check()?;
    copy(volume.memcpy())
}

pub fn flat(to: usize, from: usize, bytes: usize, kind: i32) -> Result<Node> {
    copy(Memcpy::flat(to, from, bytes, Kind::from_raw(kind)))
}

pub fn variable(call: &Invocation, part: Part, other: Other, kind: i32) -> Result<Node> {
    copy(part.checked(call, other, kind)?)
}

fn copy(copy: Memcpy) -> Result<Node> {
    require!(!copy.extent.size().contains(&0), "a copy node cannot be empty");
    Ok(Node::Copy(transfer::for_graph(&*runtime::current()?, &copy)?))
}

pub fn fill(given: In<FillNode>) -> Result<Node> {
    let fill @ FillNode { address, pitch, width, height, element_bytes, .. } = given.get("the parameters")?;
    // The back end knows only the block that an allocation was cut from.
    let span =
        pitch.saturating_mul(height.saturating_sub(1)).saturating_add(width.saturating_mul(element_bytes as usize));
    let is_reachable = pointer::locate(&*runtime::current()?, address, span, "target")?.is_some();
    require!(is_reachable, "the target, {address:#x}, is ordinary host memory");
    Ok(Node::Fill(fill))
}

pub fn host(given: In<HostNode>) -> Result<Node> {
    let host = given.get("the parameters")?;
    require!(host.function.is_some(), "the function is null");
    Ok(Node::Host(host))
}

fn event_of(handle: usize) -> Result<RawEvent> {
    require!(handle != 0, "the event is null");
    Ok(streams::find_event(handle)?.raw)
}

pub fn record(event: usize) -> Result<Node> {
    Ok(Node::Record(event_of(event)?))
}

pub fn wait(event: usize) -> Result<Node> {
    Ok(Node::Wait(event_of(event)?))
}

pub fn allocation(given: In<AllocationNode>) -> Result<Node> {
    let allocation @ AllocationNode { peers, peer_count, .. } = given.get("the parameters")?;
    let has_list =
        peer_count <= u32::MAX as usize && crate::mapped::may_be_mapped(peers, peer_count * size_of::<Access>());
    require!(peer_count == 0 || has_list, "there is no list of {peer_count} access descriptors");
    Ok(Node::Allocate(allocation))
}
