//! What a node does: checking it when it is given, and making a job of it for each launch.

use super::{State, memory::GraphAllocation};
use crate::{
    Code, LaunchAttribute, MemoryKind,
    cpu::{
        Outcome, Refusal,
        device::Device,
        queues::{Job, JobKind},
        scheduler::Task,
    },
    graphs::{HostNode, KernelNode, Node},
};
use std::{ptr, sync::Arc};

/// A node's work, with all that it points to.
#[derive(Clone)]
pub struct Work {
    pub node: Node,
    pub device: usize,
    pub attributes: Vec<LaunchAttribute>,
    /// What an allocation or free node stands for.
    pub memory: Option<Arc<GraphAllocation>>,
    /// What a copy's target and source were in when it was given.
    kinds: Option<[MemoryKind; 2]>,
    _arguments: Option<Arc<Arguments>>,
}

/// A copy of each argument, and the list of their addresses.
struct Arguments {
    _values: Vec<Vec<u128>>,
    list: Vec<usize>,
}

impl Work {
    pub fn plain(node: Node, device: usize) -> Self {
        Self { node, device, attributes: Vec::new(), memory: None, kinds: None, _arguments: None }
    }

    pub fn is_cooperative(&self) -> bool {
        self.attributes.iter().any(|it| it.id == LaunchAttribute::COOPERATIVE.id && it.value[0] as u32 != 0)
    }

    /// Whether it is a kernel that was built with checks.
    pub fn is_checked(&self, device: &Device) -> bool {
        let Node::Kernel(kernel) = self.node else { return false };
        let function = device.shared.modules.function(kernel.function.as_raw(), device.ordinal);
        function.is_ok_and(|function| function.kernel.library.is_checked())
    }

    /// What to queue for it. Its device checks it again, since memory and handles may have gone.
    pub fn task(&self, device: &Device, is_observed: bool) -> Outcome<Task> {
        Ok(match self.node {
            Node::Kernel(kernel) => {
                let function = device.shared.modules.function(kernel.function.as_raw(), device.ordinal)?;
                // SAFETY: the work has a copy of each argument, and whoever made the node vouched for the kernel.
                Task::Run(unsafe {
                    device.kernel_job(&function, &kernel.shape, &self.attributes, kernel.argument_list(), is_observed)
                }?)
            }
            Node::Copy(copy) => {
                let transfer = device.box_transfer(&copy.to_box())?;
                // Host memory that is no longer pinned or managed may no longer be there at all.
                let mut sides = self.kinds.into_iter().flatten().zip([transfer.target.kind(), transfer.source.kind()]);
                if sides.any(|(then, now)| then != MemoryKind::Pageable && now == MemoryKind::Pageable) {
                    return Err(Refusal::invalid(
                        "a copy node's memory has been freed or unregistered since it was given",
                    ));
                }
                let run = move || {
                    // SAFETY: whoever made the node vouched for its memory whenever the graph runs.
                    unsafe { transfer.run() };
                    Ok(())
                };
                Task::Run(Job { kind: JobKind::Transfer, run: Box::new(run) })
            }
            Node::Fill(fill) => {
                let fill = fill.to_box().filter(|fill| fill.width > 0 && fill.height > 0);
                let why = "a memset node needs a width, a height, and elements of 1, 2 or 4 bytes";
                // SAFETY: as for a copy.
                Task::Run(unsafe { device.fill_job(&fill.ok_or_else(|| Refusal::invalid(why))?) }?)
            }
            Node::Host(HostNode { function, data }) => {
                let function = function.ok_or_else(|| Refusal::invalid("the host function is null"))?;
                // SAFETY: whoever made the node vouched for the function.
                Task::Run(device.host_job(move || unsafe { function(data) }))
            }
            Node::Wait(event) => Task::Wait(event.as_raw()),
            Node::Record(event) => Task::Record(event.as_raw()),
            Node::Child(_) | Node::Empty | Node::Allocate(_) | Node::Free(_) => Task::Pass,
            Node::Conditional(_) => return Err(no_conditions()),
            Node::Other(kind) => return Err(Refusal::invalid(format!("there are no nodes of type {kind}"))),
        })
    }
}

pub fn no_conditions() -> Refusal {
    Refusal::new(Code::NOT_SUPPORTED, "the CPU device has no conditional nodes: decide on the host, between launches")
}

impl State {
    /// Checks a node's work, and copies what it points to, apart from a child graph.
    ///
    /// # Safety
    /// As for [`Graphs::add_node`](crate::graphs::Graphs::add_node).
    pub unsafe fn adopt(&mut self, device: &Device, node: &Node, attributes: &[LaunchAttribute]) -> Outcome<Work> {
        let mut work = Work { attributes: attributes.to_vec(), ..Work::plain(*node, device.ordinal) };
        match &mut work.node {
            Node::Kernel(kernel) => {
                // SAFETY: the caller's promise.
                let arguments = unsafe { Arguments::copy(device, kernel) }?;
                kernel.arguments = arguments.list.as_ptr() as usize;
                work._arguments = Some(Arc::new(arguments));
            }
            Node::Wait(event) | Node::Record(event) => _ = device.shared.scheduler.describe_event(event.as_raw())?,
            Node::Copy(copy) => {
                work.kinds = Some(device.box_transfer(&copy.to_box()).map(|it| [it.target.kind(), it.source.kind()])?)
            }
            Node::Allocate(allocation) => work.memory = Some(self.memory.reserve(device, allocation)?),
            Node::Free(address) => work.memory = Some(self.memory.find(*address)?),
            _ => {}
        }
        work.task(device, false).map(|_| work)
    }
}

impl Arguments {
    /// # Safety
    /// The kernel's list must be null, or have a pointer for each parameter, which is null or leads to its value.
    unsafe fn copy(device: &Device, kernel: &KernelNode) -> Outcome<Self> {
        if kernel.extra != 0 {
            let why = "the CPU device takes a kernel node's arguments only in kernelParams, and not in extra";
            return Err(Refusal::new(Code::NOT_SUPPORTED, why));
        }
        let function = device.shared.modules.function(kernel.function.as_raw(), device.ordinal)?;
        let (given, mut values) = (kernel.argument_list(), Vec::new());
        for (index, bytes) in function.kernel.info().parameter_sizes.into_iter().flatten().enumerate() {
            let mut value = vec![0_u128; bytes / size_of::<u128>() + 1];
            // SAFETY: the caller's promise, and the copy has room for the value.
            unsafe {
                if given.is_null() || (*given.add(index)).is_null() {
                    return Err(Refusal::invalid(format!("the pointer to argument {} is null", index + 1)));
                }
                ptr::copy_nonoverlapping((*given.add(index)).cast::<u8>(), value.as_mut_ptr().cast(), bytes);
            }
            values.push(value);
        }
        Ok(Self { list: values.iter_mut().map(|value| value.as_mut_ptr() as usize).collect(), _values: values })
    }
}
