//! The table of driver calls for graphs, pools, mipmaps and hints. A driver that lacks one fails only that call.

use super::{
    abi::{ArrayDescriptor, Copy3d},
    api::function_table,
};
use crate::{
    RawContext, RawEvent, RawStream,
    graphs::{
        AllocationNode, AttributeValue, ConditionalNode, EdgeData, FillNode, HostNode, InstantiationReport,
        RawExecutable, RawGraph, RawNode, RawUserObject, UpdateReport,
    },
    pools::{Access, Location, PoolProperties, RawPool},
};
use std::ffi::c_char;

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[derive(Default)]
#[repr(C)]
pub(super) struct KernelParameters {
    pub function: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub arguments: usize,
    pub extra: usize,
    /// They count only where there is no function.
    pub kernel_and_context: [usize; 2],
}

/// `CUgraphNodeParams`, for the one type of node that has no call of its own.
#[derive(Default)]
#[repr(C)]
pub(super) struct ConditionalParameters {
    pub kind: u32,
    pub reserved: [u32; 3],
    pub node: ConditionalNode,
    pub context: usize,
    pub rest: [u64; 26],
}

/// `CUgraphNodeParams`, for an empty node or a child graph.
#[derive(Default)]
#[repr(C)]
pub(super) struct ChildParameters {
    pub kind: u32,
    pub reserved: [u32; 3],
    pub graph: RawGraph,
    pub rest: [u64; 29],
}

/// `CUDA_GRAPH_INSTANTIATE_PARAMS`.
#[derive(Default)]
#[repr(C)]
pub(super) struct Instantiation {
    pub flags: u64,
    pub upload_stream: usize,
    pub report: InstantiationReport,
}

const _: () = assert!(size_of::<KernelParameters>() == 72 && size_of::<UpdateReport>() == 24);
const _: () = assert!(size_of::<ConditionalParameters>() == 256 && size_of::<ChildParameters>() == 256);

type HostFunction = Option<unsafe extern "C" fn(usize)>;

// Where CUDA 12.3 added a version with data for edges, the one before it is here too, for older drivers.
function_table! {
    GraphApi;
    required {}
    optional {
        cuStreamBeginCapture_v2(RawStream, u32);
        cuStreamBeginCaptureToGraph(RawStream, RawGraph, *const RawNode, *const EdgeData, usize, u32);
        cuStreamEndCapture(RawStream, *mut RawGraph);
        cuStreamGetCaptureInfo_v2(RawStream, *mut u32, *mut u64, *mut RawGraph, *mut usize, *mut usize);
        cuStreamUpdateCaptureDependencies(RawStream, *const RawNode, usize, u32);
        cuStreamGetCaptureInfo_v3(RawStream, *mut u32, *mut u64, *mut RawGraph, *mut usize, *mut usize, *mut usize);
        cuStreamUpdateCaptureDependencies_v2(RawStream, *const RawNode, *const EdgeData, usize, u32);
        cuLaunchHostFunc(RawStream, HostFunction, usize);
        cuEventRecordWithFlags(RawEvent, RawStream, u32);

        cuGraphCreate(*mut RawGraph, u32);
        cuGraphClone(*mut RawGraph, RawGraph);
        cuGraphNodeFindInClone(*mut RawNode, RawNode, RawGraph);
        cuGraphDestroy(RawGraph);
        cuGraphDebugDotPrint(RawGraph, *const c_char, u32);
        cuGraphDestroyNode(RawNode);
        cuGraphGetNodes(RawGraph, *mut RawNode, *mut usize);
        cuGraphGetRootNodes(RawGraph, *mut RawNode, *mut usize);
        cuGraphGetEdges(RawGraph, *mut RawNode, *mut RawNode, *mut usize);
        cuGraphNodeGetDependencies(RawNode, *mut RawNode, *mut usize);
        cuGraphNodeGetDependentNodes(RawNode, *mut RawNode, *mut usize);
        cuGraphAddDependencies(RawGraph, *const RawNode, *const RawNode, usize);
        cuGraphRemoveDependencies(RawGraph, *const RawNode, *const RawNode, usize);
        cuGraphGetEdges_v2(RawGraph, *mut RawNode, *mut RawNode, *mut EdgeData, *mut usize);
        cuGraphNodeGetDependencies_v2(RawNode, *mut RawNode, *mut EdgeData, *mut usize);
        cuGraphNodeGetDependentNodes_v2(RawNode, *mut RawNode, *mut EdgeData, *mut usize);
        cuGraphAddDependencies_v2(RawGraph, *const RawNode, *const RawNode, *const EdgeData, usize);
        cuGraphRemoveDependencies_v2(RawGraph, *const RawNode, *const RawNode, *const EdgeData, usize);

        cuGraphAddKernelNode_v2(*mut RawNode, RawGraph, *const RawNode, usize, *const KernelParameters);
        cuGraphAddMemcpyNode(*mut RawNode, RawGraph, *const RawNode, usize, *const Copy3d, RawContext);
        cuGraphAddMemsetNode(*mut RawNode, RawGraph, *const RawNode, usize, *const FillNode, RawContext);
        cuGraphAddHostNode(*mut RawNode, RawGraph, *const RawNode, usize, *const HostNode);
        cuGraphAddChildGraphNode(*mut RawNode, RawGraph, *const RawNode, usize, RawGraph);
        cuGraphAddEmptyNode(*mut RawNode, RawGraph, *const RawNode, usize);
        cuGraphAddEventWaitNode(*mut RawNode, RawGraph, *const RawNode, usize, RawEvent);
        cuGraphAddEventRecordNode(*mut RawNode, RawGraph, *const RawNode, usize, RawEvent);
        cuGraphAddMemAllocNode(*mut RawNode, RawGraph, *const RawNode, usize, *mut AllocationNode);
        cuGraphAddMemFreeNode(*mut RawNode, RawGraph, *const RawNode, usize, usize);
        cuGraphAddNode(*mut RawNode, RawGraph, *const RawNode, usize, *mut ConditionalParameters);
        cuGraphConditionalHandleCreate(*mut u64, RawGraph, RawContext, u32, u32);

        cuGraphNodeGetType(RawNode, *mut u32);
        cuGraphKernelNodeGetParams_v2(RawNode, *mut KernelParameters);
        cuGraphMemcpyNodeGetParams(RawNode, *mut Copy3d);
        cuGraphMemsetNodeGetParams(RawNode, *mut FillNode);
        cuGraphHostNodeGetParams(RawNode, *mut HostNode);
        cuGraphChildGraphNodeGetGraph(RawNode, *mut RawGraph);
        cuGraphEventWaitNodeGetEvent(RawNode, *mut usize);
        cuGraphEventRecordNodeGetEvent(RawNode, *mut usize);
        cuGraphMemAllocNodeGetParams(RawNode, *mut AllocationNode);
        cuGraphMemFreeNodeGetParams(RawNode, *mut usize);
        cuGraphKernelNodeGetAttribute(RawNode, u32, *mut AttributeValue);

        cuGraphKernelNodeSetParams_v2(RawNode, *const KernelParameters);
        cuGraphMemcpyNodeSetParams(RawNode, *const Copy3d);
        cuGraphMemsetNodeSetParams(RawNode, *const FillNode);
        cuGraphHostNodeSetParams(RawNode, *const HostNode);
        cuGraphEventWaitNodeSetEvent(RawNode, RawEvent);
        cuGraphEventRecordNodeSetEvent(RawNode, RawEvent);
        cuGraphNodeSetParams(RawNode, *const ChildParameters);
        cuGraphKernelNodeSetAttribute(RawNode, u32, *const AttributeValue);
        cuGraphKernelNodeCopyAttributes(RawNode, RawNode);

        cuGraphExecKernelNodeSetParams_v2(RawExecutable, RawNode, *const KernelParameters);
        cuGraphExecMemcpyNodeSetParams(RawExecutable, RawNode, *const Copy3d, RawContext);
        cuGraphExecMemsetNodeSetParams(RawExecutable, RawNode, *const FillNode, RawContext);
        cuGraphExecHostNodeSetParams(RawExecutable, RawNode, *const HostNode);
        cuGraphExecChildGraphNodeSetParams(RawExecutable, RawNode, RawGraph);
        cuGraphExecEventWaitNodeSetEvent(RawExecutable, RawNode, RawEvent);
        cuGraphExecEventRecordNodeSetEvent(RawExecutable, RawNode, RawEvent);
        cuGraphExecNodeSetParams(RawExecutable, RawNode, *const ChildParameters);

        cuGraphInstantiateWithParams(*mut RawExecutable, RawGraph, *mut Instantiation);
        cuGraphInstantiateWithFlags(*mut RawExecutable, RawGraph, u64);
        cuGraphExecGetFlags(RawExecutable, *mut u64);
        cuGraphExecDestroy(RawExecutable);
        cuGraphUpload(RawExecutable, RawStream);
        cuGraphLaunch(RawExecutable, RawStream);
        cuGraphExecUpdate_v2(RawExecutable, RawGraph, *mut UpdateReport);
        cuGraphNodeGetEnabled(RawExecutable, RawNode, *mut u32);
        cuGraphNodeSetEnabled(RawExecutable, RawNode, u32);

        cuUserObjectCreate(*mut RawUserObject, usize, HostFunction, u32, u32);
        cuUserObjectRetain(RawUserObject, u32);
        cuUserObjectRelease(RawUserObject, u32);
        cuGraphRetainUserObject(RawGraph, RawUserObject, u32, u32);
        cuGraphReleaseUserObject(RawGraph, RawUserObject, u32);

        cuMemPoolCreate(*mut RawPool, *const PoolProperties);
        cuDeviceGetDefaultMemPool(*mut RawPool, i32);
        cuDeviceGetMemPool(*mut RawPool, i32);
        cuDeviceSetMemPool(i32, RawPool);
        cuMemPoolDestroy(RawPool);
        cuMemPoolGetAttribute(RawPool, i32, *mut u64);
        cuMemPoolSetAttribute(RawPool, i32, *const u64);
        cuMemPoolGetAccess(*mut u32, RawPool, *const Location);
        cuMemPoolSetAccess(RawPool, *const Access, usize);
        cuMemPoolTrimTo(RawPool, usize);
        cuMemAllocAsync(*mut usize, usize, RawStream);
        cuMemAllocFromPoolAsync(*mut usize, usize, RawPool, RawStream);
        cuMemFreeAsync(usize, RawStream);
        cuDeviceGetGraphMemAttribute(i32, i32, *mut u64);
        cuDeviceSetGraphMemAttribute(i32, i32, *const u64);
        cuDeviceGraphMemTrim(i32);

        cuMipmappedArrayCreate(*mut usize, *const ArrayDescriptor, u32);
        cuMipmappedArrayGetLevel(*mut usize, usize, u32);
        cuMipmappedArrayDestroy(usize);

        cuStreamGetPriority(RawStream, *mut i32);
        cuStreamGetId(RawStream, *mut u64);
        cuStreamGetAttribute(RawStream, u32, *mut AttributeValue);
        cuStreamSetAttribute(RawStream, u32, *const AttributeValue);
        cuStreamCopyAttributes(RawStream, RawStream);
        cuCtxResetPersistingL2Cache();
        cuProfilerStart();
        cuProfilerStop();
    }
}

/// Calls a function of the table with the context current, if the driver has it.
macro_rules! try_call {
    ($served:expr, $name:ident($($argument:expr),* $(,)?)) => {
        match $served.graph_api.$name {
            Some(function) => $served
                .enter()
                .and_then(|_current| $crate::cuda::api::check(function($($argument),*), stringify!($name))),
            None => Err($crate::Error::explained(
                $crate::Code::NOT_SUPPORTED,
                stringify!($name),
                concat!("NVIDIA's driver lacks ", stringify!($name), ": install a newer one"),
            )),
        }
    };
}
pub(super) use try_call;
