//! [`Captures`], [`Graphs`] and [`Executables`] on the driver.

use super::{
    abi::{Copy3d, Copy3dSide, memory_type},
    api::output,
    context::call_in,
    graph_api::{ChildParameters, ConditionalParameters, Instantiation, KernelParameters, try_call},
    services::Served,
};
use crate::{
    Code, Error, LaunchShape, RawArray, RawEvent, RawFunction, RawStream, Result, Streams,
    graphs::{
        AttributeValue, CaptureInfo, Captures, CopyNode, Declared, Edge, EdgeData, Executables, Graphs, HostNode,
        InstantiationReport, KernelNode, Link, Node, NodeSide, RawExecutable, RawGraph, RawNode, RawUserObject,
        Restricted, UpdateReport,
    },
};
use std::{ffi::CStr, ptr};

/// `CU_EVENT_RECORD_EXTERNAL` and `CU_EVENT_WAIT_EXTERNAL`.
const EXTERNAL: u32 = 1;

impl Served {
    /// Whether the driver is one for CUDA 12.3 or later.
    fn has_edge_data(&self) -> bool {
        self.graph_api.cuGraphGetEdges_v2.is_some()
    }

    /// Whether edges with this data go to the calls of CUDA 12.3, which fail if the driver lacks them.
    fn needs_edge_data(&self, data: &[EdgeData]) -> bool {
        self.has_edge_data() || !data.iter().all(EdgeData::is_ordinary)
    }
}

impl Captures for Served {
    fn begin_capture(&self, stream: RawStream, mode: u32, into: Option<(RawGraph, &[Link])>) -> Result<()> {
        // SAFETY: the handles are alive, and the list has the stated length.
        unsafe {
            match into {
                None => try_call!(self, cuStreamBeginCapture_v2(stream, mode)),
                Some((graph, after)) => {
                    let (nodes, data): (Vec<_>, Vec<_>) = after.iter().copied().unzip();
                    let (nodes, data) = (first(&nodes), first(&data));
                    try_call!(self, cuStreamBeginCaptureToGraph(stream, graph, nodes, data, after.len(), mode))
                }
            }
        }
    }

    fn end_capture(&self, stream: RawStream) -> Result<RawGraph> {
        // SAFETY: the handle is alive, and the call only writes its output.
        output(|graph| unsafe { try_call!(self, cuStreamEndCapture(stream, graph)) })
    }

    fn capture_status(&self, stream: RawStream) -> Result<u32> {
        // SAFETY: the handle is alive, and the call only writes its output.
        output(|status| unsafe { call_in!(self.context, cuStreamIsCapturing(stream, status)) })
    }

    fn capture_info(&self, stream: RawStream) -> Result<CaptureInfo> {
        let mut info = CaptureInfo::default();
        let CaptureInfo { status, id, graph, last_nodes: nodes, last_data: data, count } = &mut info;
        // SAFETY: the handle is alive, and the calls only write their outputs.
        unsafe {
            match self.has_edge_data() {
                true => try_call!(self, cuStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, data, count)),
                false => try_call!(self, cuStreamGetCaptureInfo_v2(stream, status, id, graph, nodes, count)),
            }
        }?;
        Ok(info)
    }

    fn update_capture(&self, stream: RawStream, links: &[Link], flags: u32) -> Result<()> {
        let (nodes, data): (Vec<_>, Vec<_>) = links.iter().copied().unzip();
        let (nodes, count) = (first(&nodes), links.len());
        // SAFETY: the handles are alive, and the lists have the stated length.
        unsafe {
            match self.needs_edge_data(&data) {
                true => {
                    try_call!(self, cuStreamUpdateCaptureDependencies_v2(stream, nodes, first(&data), count, flags))
                }
                false => try_call!(self, cuStreamUpdateCaptureDependencies(stream, nodes, count, flags)),
            }
        }
    }

    unsafe fn capture_host(&self, stream: RawStream, host: HostNode) -> Result<()> {
        // SAFETY: the caller vouches for the function.
        unsafe { try_call!(self, cuLaunchHostFunc(stream, host.function, host.data)) }
    }

    fn capture_event(&self, stream: RawStream, event: RawEvent, records: bool) -> Result<()> {
        // SAFETY: the handles are alive.
        unsafe {
            match records {
                true => try_call!(self, cuEventRecordWithFlags(event, stream, EXTERNAL)),
                false => call_in!(self.context, cuStreamWaitEvent(stream, event, EXTERNAL)),
            }
        }
    }

    unsafe fn capture_copy(&self, stream: RawStream, node: &CopyNode) -> Result<()> {
        // SAFETY: the caller vouches for both sides.
        unsafe { call_in!(self.context, cuMemcpy3DAsync_v2(&copy(node), stream)) }
    }

    // The driver has no call that only asks, so this makes a harmless one of the same kind.
    fn admit(&self, call: Restricted) -> Result<()> {
        // SAFETY: the handles are alive, the calls only write their outputs, and nobody else has the event.
        unsafe {
            match call {
                Restricted::Use(stream) => try_call!(self, cuStreamGetPriority(stream, &mut 0)),
                Restricted::Question(stream) => call_in!(self.context, cuStreamGetFlags(stream, &mut 0)),
                Restricted::Unsafe => {
                    let event = self.context.create_event(false, false)?;
                    let asked = self.context.event_done(event);
                    asked.and(self.context.destroy_event(event))
                }
            }
        }
    }
}

impl Graphs for Served {
    fn create_graph(&self) -> Result<RawGraph> {
        // SAFETY: the call only writes its output.
        output(|graph| unsafe { try_call!(self, cuGraphCreate(graph, 0)) })
    }

    fn clone_graph(&self, graph: RawGraph) -> Result<RawGraph> {
        // SAFETY: the handle is alive, and the call only writes its output.
        output(|clone| unsafe { try_call!(self, cuGraphClone(clone, graph)) })
    }

    fn find_in_clone(&self, original: RawNode, clone: RawGraph) -> Result<RawNode> {
        // SAFETY: the handles are alive, and the call only writes its output.
        output(|node| unsafe { try_call!(self, cuGraphNodeFindInClone(node, original, clone)) })
    }

    unsafe fn destroy_graph(&self, graph: RawGraph) -> Result<()> {
        // SAFETY: the caller is done with the handle.
        unsafe { try_call!(self, cuGraphDestroy(graph)) }
    }

    fn print_graph(&self, graph: RawGraph, path: &CStr, flags: u32) -> Result<()> {
        // SAFETY: the handle is alive, and the path ends in a NUL.
        unsafe { try_call!(self, cuGraphDebugDotPrint(graph, path.as_ptr(), flags)) }
    }

    fn create_condition(&self, graph: RawGraph, default: u32, flags: u32) -> Result<u64> {
        let context = self.context.raw;
        // SAFETY: the handles are alive, and the call only writes its output.
        output(|made| unsafe { try_call!(self, cuGraphConditionalHandleCreate(made, graph, context, default, flags)) })
    }

    unsafe fn add_node(&self, graph: RawGraph, after: &[RawNode], work: &mut Node) -> Result<RawNode> {
        let (count, after, context, kind) = (after.len(), first(after), self.context.raw, work.kind());
        // SAFETY: the handles are alive, the list has the stated length, and the caller vouches for the work.
        output(|node| unsafe {
            match work {
                Node::Kernel(it) => try_call!(self, cuGraphAddKernelNode_v2(node, graph, after, count, &kernel(it))),
                Node::Copy(it) => try_call!(self, cuGraphAddMemcpyNode(node, graph, after, count, &copy(it), context)),
                Node::Fill(it) => try_call!(self, cuGraphAddMemsetNode(node, graph, after, count, it, context)),
                Node::Host(it) => try_call!(self, cuGraphAddHostNode(node, graph, after, count, it)),
                Node::Child(it) => try_call!(self, cuGraphAddChildGraphNode(node, graph, after, count, *it)),
                Node::Empty => try_call!(self, cuGraphAddEmptyNode(node, graph, after, count)),
                Node::Wait(it) => try_call!(self, cuGraphAddEventWaitNode(node, graph, after, count, *it)),
                Node::Record(it) => try_call!(self, cuGraphAddEventRecordNode(node, graph, after, count, *it)),
                Node::Allocate(it) => try_call!(self, cuGraphAddMemAllocNode(node, graph, after, count, it)),
                Node::Free(it) => try_call!(self, cuGraphAddMemFreeNode(node, graph, after, count, *it)),
                Node::Conditional(it) => {
                    let mut all =
                        ConditionalParameters { kind, node: *it, context: context.as_raw(), ..Default::default() };
                    try_call!(self, cuGraphAddNode(node, graph, after, count, &raw mut all)).map(|()| *it = all.node)
                }
                Node::Other(_) => Err(Error::new(Code::INVALID_VALUE, "add_node")),
            }
        })
    }

    fn node(&self, node: RawNode) -> Result<Node> {
        macro_rules! ask {
            ($name:ident) => {
                output(|answer| try_call!(self, $name(node, answer)))?
            };
        }
        // SAFETY: the handle is alive, and the calls only write their outputs, whose handles the node keeps alive.
        Ok(unsafe {
            match ask!(cuGraphNodeGetType) {
                0 => {
                    let KernelParameters { function, grid, block, shared_bytes, arguments, extra, .. } =
                        ask!(cuGraphKernelNodeGetParams_v2);
                    let shape = LaunchShape { grid, block, shared_bytes: shared_bytes as usize };
                    Node::Kernel(KernelNode { function: RawFunction::from_raw(function), shape, arguments, extra })
                }
                1 => {
                    let Copy3d { source, target, extent } = ask!(cuGraphMemcpyNodeGetParams);
                    Node::Copy(CopyNode { target: side(&target), source: side(&source), extent })
                }
                2 => Node::Fill(ask!(cuGraphMemsetNodeGetParams)),
                3 => Node::Host(ask!(cuGraphHostNodeGetParams)),
                4 => Node::Child(ask!(cuGraphChildGraphNodeGetGraph)),
                5 => Node::Empty,
                6 => Node::Wait(RawEvent::from_raw(ask!(cuGraphEventWaitNodeGetEvent))),
                7 => Node::Record(RawEvent::from_raw(ask!(cuGraphEventRecordNodeGetEvent))),
                10 => Node::Allocate(ask!(cuGraphMemAllocNodeGetParams)),
                11 => Node::Free(ask!(cuGraphMemFreeNodeGetParams)),
                kind => Node::Other(kind),
            }
        })
    }

    unsafe fn set_node(&self, only_in: Option<RawExecutable>, node: RawNode, work: &Node) -> Result<()> {
        let context = self.context.raw;
        // SAFETY: the handles are alive, and the caller vouches for the work.
        unsafe {
            match (only_in, work) {
                (None, Node::Kernel(it)) => try_call!(self, cuGraphKernelNodeSetParams_v2(node, &kernel(it))),
                (None, Node::Copy(it)) => try_call!(self, cuGraphMemcpyNodeSetParams(node, &copy(it))),
                (None, Node::Fill(it)) => try_call!(self, cuGraphMemsetNodeSetParams(node, it)),
                (None, Node::Host(it)) => try_call!(self, cuGraphHostNodeSetParams(node, it)),
                (None, Node::Wait(it)) => try_call!(self, cuGraphEventWaitNodeSetEvent(node, *it)),
                (None, Node::Record(it)) => try_call!(self, cuGraphEventRecordNodeSetEvent(node, *it)),
                (None, Node::Child(_) | Node::Empty) => try_call!(self, cuGraphNodeSetParams(node, &child(work))),
                (Some(of), Node::Empty) => try_call!(self, cuGraphExecNodeSetParams(of, node, &child(work))),
                (Some(of), Node::Kernel(it)) => {
                    try_call!(self, cuGraphExecKernelNodeSetParams_v2(of, node, &kernel(it)))
                }
                (Some(of), Node::Copy(it)) => {
                    try_call!(self, cuGraphExecMemcpyNodeSetParams(of, node, &copy(it), context))
                }
                (Some(of), Node::Fill(it)) => try_call!(self, cuGraphExecMemsetNodeSetParams(of, node, it, context)),
                (Some(of), Node::Host(it)) => try_call!(self, cuGraphExecHostNodeSetParams(of, node, it)),
                (Some(of), Node::Child(it)) => try_call!(self, cuGraphExecChildGraphNodeSetParams(of, node, *it)),
                (Some(of), Node::Wait(it)) => try_call!(self, cuGraphExecEventWaitNodeSetEvent(of, node, *it)),
                (Some(of), Node::Record(it)) => try_call!(self, cuGraphExecEventRecordNodeSetEvent(of, node, *it)),
                _ => Err(Error::new(Code::INVALID_VALUE, "set_node")),
            }
        }
    }

    unsafe fn destroy_node(&self, node: RawNode) -> Result<()> {
        // SAFETY: the caller is done with the handle.
        unsafe { try_call!(self, cuGraphDestroyNode(node)) }
    }

    fn node_attribute(&self, node: RawNode, attribute: u32) -> Result<AttributeValue> {
        // SAFETY: the handle is alive, and the call only writes its output.
        output(|value| unsafe { try_call!(self, cuGraphKernelNodeGetAttribute(node, attribute, value)) })
    }

    fn set_node_attribute(&self, node: RawNode, attribute: u32, value: &AttributeValue) -> Result<()> {
        // SAFETY: the handle is alive, and the value has the union's size.
        unsafe { try_call!(self, cuGraphKernelNodeSetAttribute(node, attribute, value)) }
    }

    fn copy_node_attributes(&self, target: RawNode, source: RawNode) -> Result<()> {
        // SAFETY: the handles are alive.
        unsafe { try_call!(self, cuGraphKernelNodeCopyAttributes(target, source)) }
    }

    fn nodes(&self, graph: RawGraph, only_roots: bool) -> Result<Vec<RawNode>> {
        // SAFETY: the handle is alive, and the list is null or has the stated room.
        let ([nodes], _) = lists(|[nodes], _, count| unsafe {
            match only_roots {
                true => try_call!(self, cuGraphGetRootNodes(graph, nodes, count)),
                false => try_call!(self, cuGraphGetNodes(graph, nodes, count)),
            }
        })?;
        Ok(nodes)
    }

    fn neighbours(&self, node: RawNode, later: bool) -> Result<Vec<Link>> {
        // SAFETY: the handle is alive, and the lists are null or have the stated room.
        let ([nodes], data) = lists(|[nodes], data, count| unsafe {
            match (later, self.has_edge_data()) {
                (true, true) => try_call!(self, cuGraphNodeGetDependentNodes_v2(node, nodes, data, count)),
                (true, false) => try_call!(self, cuGraphNodeGetDependentNodes(node, nodes, count)),
                (false, true) => try_call!(self, cuGraphNodeGetDependencies_v2(node, nodes, data, count)),
                (false, false) => try_call!(self, cuGraphNodeGetDependencies(node, nodes, count)),
            }
        })?;
        Ok(nodes.into_iter().zip(data).collect())
    }

    fn edges(&self, graph: RawGraph) -> Result<Vec<Edge>> {
        // SAFETY: the handle is alive, and the lists are null or have the stated room.
        let ([from, to], data) = lists(|[from, to], data, count| unsafe {
            match self.has_edge_data() {
                true => try_call!(self, cuGraphGetEdges_v2(graph, from, to, data, count)),
                false => try_call!(self, cuGraphGetEdges(graph, from, to, count)),
            }
        })?;
        Ok(from.into_iter().zip(to).zip(data).map(|((from, to), data)| (from, to, data)).collect())
    }

    fn set_edges(&self, graph: RawGraph, edges: &[Edge], present: bool) -> Result<()> {
        let (from, to, data): (Vec<_>, Vec<_>, Vec<_>) = edges.iter().copied().collect();
        let (from, to, count) = (first(&from), first(&to), edges.len());
        // SAFETY: the handles are alive, and the lists have the stated length.
        unsafe {
            match (present, self.needs_edge_data(&data)) {
                (true, true) => try_call!(self, cuGraphAddDependencies_v2(graph, from, to, first(&data), count)),
                (true, false) => try_call!(self, cuGraphAddDependencies(graph, from, to, count)),
                (false, true) => try_call!(self, cuGraphRemoveDependencies_v2(graph, from, to, first(&data), count)),
                (false, false) => try_call!(self, cuGraphRemoveDependencies(graph, from, to, count)),
            }
        }
    }

    unsafe fn create_user_object(&self, destructor: HostNode, count: u32, flags: u32) -> Result<RawUserObject> {
        let HostNode { function, data } = destructor;
        // SAFETY: the caller vouches for the destructor.
        output(|object| unsafe { try_call!(self, cuUserObjectCreate(object, data, function, count, flags)) })
    }

    fn retain_user_object(&self, object: RawUserObject, count: u32, graph: Option<(RawGraph, u32)>) -> Result<()> {
        // SAFETY: the handles are alive.
        unsafe {
            match graph {
                None => try_call!(self, cuUserObjectRetain(object, count)),
                Some((graph, flags)) => try_call!(self, cuGraphRetainUserObject(graph, object, count, flags)),
            }
        }
    }

    fn release_user_object(&self, object: RawUserObject, count: u32, graph: Option<RawGraph>) -> Result<()> {
        // SAFETY: the handles are alive.
        unsafe {
            match graph {
                None => try_call!(self, cuUserObjectRelease(object, count)),
                Some(graph) => try_call!(self, cuGraphReleaseUserObject(graph, object, count)),
            }
        }
    }
}

impl Executables for Served {
    fn instantiate(
        &self,
        graph: RawGraph,
        flags: u64,
        report: Option<&mut InstantiationReport>,
    ) -> Result<RawExecutable> {
        // SAFETY: the handle is alive, and the calls only write their outputs.
        output(|executable| unsafe {
            let Some(report) = report else {
                return try_call!(self, cuGraphInstantiateWithFlags(executable, graph, flags));
            };
            let mut all = Instantiation { flags, report: *report, ..Default::default() };
            let outcome = try_call!(self, cuGraphInstantiateWithParams(executable, graph, &raw mut all));
            *report = all.report;
            outcome
        })
    }

    fn executable_flags(&self, executable: RawExecutable) -> Result<u64> {
        // SAFETY: the handle is alive, and the call only writes its output.
        output(|flags| unsafe { try_call!(self, cuGraphExecGetFlags(executable, flags)) })
    }

    unsafe fn destroy_executable(&self, executable: RawExecutable) -> Result<()> {
        // SAFETY: the caller is done with the handle.
        unsafe { try_call!(self, cuGraphExecDestroy(executable)) }
    }

    fn upload(&self, executable: RawExecutable, stream: RawStream) -> Result<()> {
        // SAFETY: the handles are alive.
        unsafe { try_call!(self, cuGraphUpload(executable, stream)) }
    }

    fn launch_graph(&self, executable: RawExecutable, stream: RawStream) -> Result<()> {
        // SAFETY: the handles are alive, and whoever made each node vouched for its work.
        unsafe { try_call!(self, cuGraphLaunch(executable, stream)) }
    }

    fn update(&self, executable: RawExecutable, graph: RawGraph, report: &mut UpdateReport) -> Result<()> {
        // SAFETY: the handles are alive.
        unsafe { try_call!(self, cuGraphExecUpdate_v2(executable, graph, report)) }
    }

    fn is_enabled(&self, executable: RawExecutable, node: RawNode) -> Result<bool> {
        // SAFETY: the handles are alive, and the call only writes its output.
        Ok(output(|is| unsafe { try_call!(self, cuGraphNodeGetEnabled(executable, node, is)) })? != 0)
    }

    fn set_enabled(&self, executable: RawExecutable, node: RawNode, enabled: bool) -> Result<()> {
        // SAFETY: the handles are alive.
        unsafe { try_call!(self, cuGraphNodeSetEnabled(executable, node, enabled.into())) }
    }
}

/// A list as the driver takes it: null if it is empty.
fn first<T>(list: &[T]) -> *const T {
    if list.is_empty() { ptr::null() } else { list.as_ptr() }
}

/// Asks for the length of some lists of nodes and of their edges' data, and then for the lists.
fn lists<const N: usize>(
    ask: impl Fn([*mut RawNode; N], *mut EdgeData, *mut usize) -> Result<()>,
) -> Result<([Vec<RawNode>; N], Vec<EdgeData>)> {
    let mut count = output(|count| ask([ptr::null_mut(); N], ptr::null_mut(), count))?;
    let (mut lists, mut data) = ([(); N].map(|()| vec![RawNode::default(); count]), vec![EdgeData::default(); count]);
    if count > 0 {
        ask(lists.each_mut().map(|list| list.as_mut_ptr()), data.as_mut_ptr(), &raw mut count)?;
        lists.iter_mut().for_each(|list| list.truncate(count));
    }
    Ok((lists, data))
}

fn kernel(&KernelNode { function, shape, arguments, extra }: &KernelNode) -> KernelParameters {
    let LaunchShape { grid, block, shared_bytes } = shape;
    let (function, shared_bytes) = (function.as_raw(), shared_bytes.try_into().unwrap_or(u32::MAX));
    KernelParameters { function, grid, block, shared_bytes, arguments, extra, kernel_and_context: [0; 2] }
}

fn child(work: &Node) -> ChildParameters {
    let graph = if let Node::Child(graph) = *work { graph } else { RawGraph::default() };
    ChildParameters { kind: work.kind(), graph, ..Default::default() }
}

fn copy(&CopyNode { target, source, extent }: &CopyNode) -> Copy3d {
    let side = |NodeSide { memory, origin, pitch, rows_per_slice }| {
        let raw = Copy3dSide { origin, pitch, rows_per_slice, ..Default::default() };
        match memory {
            Declared::Host(host) => Copy3dSide { memory_type: memory_type::HOST, host, ..raw },
            Declared::Device(device) => Copy3dSide { memory_type: memory_type::DEVICE, device, ..raw },
            Declared::Unified(device) => Copy3dSide { memory_type: memory_type::UNIFIED, device, ..raw },
            Declared::Array(array) => Copy3dSide { memory_type: memory_type::ARRAY, array: array.as_raw(), ..raw },
        }
    };
    Copy3d { source: side(source), target: side(target), extent }
}

/// # Safety
/// If the side is an array, it must be alive.
unsafe fn side(raw: &Copy3dSide) -> NodeSide {
    let memory = match raw.memory_type {
        // SAFETY: the caller's promise.
        memory_type::ARRAY => Declared::Array(unsafe { RawArray::from_raw(raw.array) }),
        memory_type::HOST => Declared::Host(raw.host),
        memory_type::UNIFIED => Declared::Unified(raw.device),
        _ => Declared::Device(raw.device),
    };
    NodeSide { memory, origin: raw.origin, pitch: raw.pitch, rows_per_slice: raw.rows_per_slice }
}
