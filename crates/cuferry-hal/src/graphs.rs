//! Graphs, and capturing them from streams. Modes, flags and node types go by the driver's numbers.

use crate::{
    BoxCopy, BoxFill, BoxSide, LaunchShape, Pattern, RawArray, RawEvent, RawFunction, RawStream, Result, Space,
    pools::{Access, PoolProperties},
};
use std::ffi::{CStr, c_void};

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(transparent)]
        pub struct $name(pub(crate) usize);

        impl $name {
            /// The handle as the driver knows it.
            pub const fn as_raw(self) -> usize {
                self.0
            }
        }
    )*};
}

// Other than null, these come only from a back end, or from a C program that vouches for them.
handles! {
    /// A `CUgraph`.
    RawGraph;
    /// A `CUgraphNode`.
    RawNode;
    /// A `CUgraphExec`.
    RawExecutable;
    /// A `CUuserObject`.
    RawUserObject;
}

/// `CUlaunchAttributeValue`.
pub type AttributeValue = [u64; 8];

/// `CUgraphEdgeData`. It is all zero for an ordinary edge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
#[expect(missing_docs, reason = "the fields are the driver's")]
pub struct EdgeData {
    pub from_port: u8,
    pub to_port: u8,
    pub kind: u8,
    pub reserved: [u8; 5],
}

impl EdgeData {
    /// Whether the later node waits for all of the earlier one.
    pub fn is_ordinary(&self) -> bool {
        *self == Self::default()
    }
}

/// The node at an edge's other end, and the edge's data.
pub type Link = (RawNode, EdgeData);
/// The earlier node, the later one, and the edge's data.
pub type Edge = (RawNode, RawNode, EdgeData);

/// A kernel, with the addresses of its two lists of arguments, of which at least one is null.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the fields are the driver's")]
pub struct KernelNode {
    pub function: RawFunction,
    pub shape: LaunchShape,
    pub arguments: usize,
    pub extra: usize,
}

impl KernelNode {
    /// A pointer to each argument.
    pub fn argument_list(&self) -> *const *mut c_void {
        self.arguments as _
    }
}

/// A side's memory, as the program declared it. An executable graph cannot change the variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the driver's")]
pub enum Declared {
    Host(usize),
    Device(usize),
    Unified(usize),
    Array(RawArray),
}

/// One side of a copy node. The origin counts bytes along x, and a step of 0 is the least that fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are the driver's")]
pub struct NodeSide {
    pub memory: Declared,
    pub origin: [usize; 3],
    pub pitch: usize,
    pub rows_per_slice: usize,
}

/// `CUDA_MEMCPY3D`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are the driver's")]
pub struct CopyNode {
    pub target: NodeSide,
    pub source: NodeSide,
    pub extent: [usize; 3],
}

impl CopyNode {
    /// The same copy, with each origin in linear memory as a part of its address.
    pub fn to_box(self) -> BoxCopy {
        let [width, height, _] = self.extent;
        let side = |NodeSide { memory, origin: origin @ [x, y, z], pitch, rows_per_slice }| {
            let (space, base) = match memory {
                Declared::Array(array) => return BoxSide::Array { array, origin },
                Declared::Device(base) => (Space::Device, base),
                // That space rules out no kind of memory.
                Declared::Host(base) | Declared::Unified(base) => (Space::Host, base),
            };
            let (pitch, rows_per_slice) = (pitch.max(x + width), rows_per_slice.max(y + height));
            BoxSide::Linear { space, address: base + x + (y + z * rows_per_slice) * pitch, pitch, rows_per_slice }
        };
        BoxCopy { target: side(self.target), source: side(self.source), extent: self.extent }
    }
}

impl From<BoxCopy> for CopyNode {
    fn from(BoxCopy { target, source, extent }: BoxCopy) -> Self {
        let side = |side| match side {
            BoxSide::Array { array, origin } => {
                NodeSide { memory: Declared::Array(array), origin, pitch: 0, rows_per_slice: 0 }
            }
            BoxSide::Linear { space, address, pitch, rows_per_slice } => NodeSide {
                memory: if space == Space::Host { Declared::Host(address) } else { Declared::Device(address) },
                origin: [0; 3],
                // One long row would pass the limit on pitches.
                pitch: if extent[1..] == [1, 1] { 0 } else { pitch },
                rows_per_slice: match extent {
                    [_, 1, 1] => 0,
                    [_, height, 1] => height,
                    _ => rows_per_slice,
                },
            },
        };
        Self { target: side(target), source: side(source), extent }
    }
}

/// `CUDA_MEMSET_NODE_PARAMS`, which the runtime lays out in the same way. The width counts elements.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
#[expect(missing_docs, reason = "the fields are the driver's")]
pub struct FillNode {
    pub address: usize,
    pub pitch: usize,
    pub value: u32,
    pub element_bytes: u32,
    pub width: usize,
    pub height: usize,
}

impl FillNode {
    /// The same fill, unless its elements have a size that no fill has.
    pub fn to_box(self) -> Option<BoxFill> {
        let pattern = match self.element_bytes {
            1 => Pattern::U8(self.value as u8),
            2 => Pattern::U16(self.value as u16),
            4 => Pattern::U32(self.value),
            _ => return None,
        };
        let width = self.width.checked_mul(self.element_bytes as usize)?;
        Some(BoxFill { address: self.address, width, height: self.height, pitch: self.pitch, pattern })
    }
}

impl From<BoxFill> for FillNode {
    fn from(BoxFill { address, width, height, pitch, pattern }: BoxFill) -> Self {
        let (value, element_bytes) = match pattern {
            Pattern::U8(value) => (value.into(), 1),
            Pattern::U16(value) => (value.into(), 2),
            Pattern::U32(value) => (value, 4),
        };
        let pitch = if height == 1 { 0 } else { pitch };
        Self { address, pitch, value, element_bytes, width: width / element_bytes as usize, height }
    }
}

/// `CUDA_HOST_NODE_PARAMS`, which the runtime lays out in the same way.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
#[expect(missing_docs, reason = "the fields are the driver's")]
pub struct HostNode {
    pub function: Option<unsafe extern "C" fn(data: usize)>,
    pub data: usize,
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`, which the runtime lays out in the same way.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct AllocationNode {
    /// Where the memory is.
    pub pool: PoolProperties,
    /// The address of a list of [`Access`].
    pub peers: usize,
    /// The length of that list.
    pub peer_count: usize,
    /// The size.
    pub bytes: usize,
    /// The address, which adding the node decides.
    pub address: usize,
}

const _: () = assert!(size_of::<AllocationNode>() == 120 && size_of::<FillNode>() == 40 && size_of::<Access>() == 12);

/// `cudaConditionalNodeParams`, with which `CUDA_CONDITIONAL_NODE_PARAMS` begins.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct ConditionalNode {
    /// What [`Graphs::create_condition`] gave.
    pub condition: u64,
    /// A `CUgraphConditionalNodeType`.
    pub kind: u32,
    /// How many graphs it chooses from.
    pub count: u32,
    /// The address of a list of those graphs, which adding the node creates.
    pub bodies: usize,
}

/// What a node does.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the names are the driver's")]
pub enum Node {
    Kernel(KernelNode),
    Copy(CopyNode),
    Fill(FillNode),
    Host(HostNode),
    Child(RawGraph),
    Empty,
    Wait(RawEvent),
    Record(RawEvent),
    Allocate(AllocationNode),
    Free(usize),
    Conditional(ConditionalNode),
    /// A node whose parameters cannot be asked for.
    Other(u32),
}

impl Node {
    /// Its `CUgraphNodeType`.
    pub fn kind(&self) -> u32 {
        match *self {
            Self::Kernel(_) => 0,
            Self::Copy(_) => 1,
            Self::Fill(_) => 2,
            Self::Host(_) => 3,
            Self::Child(_) => 4,
            Self::Empty => 5,
            Self::Wait(_) => 6,
            Self::Record(_) => 7,
            Self::Allocate(_) => 10,
            Self::Free(_) => 11,
            Self::Conditional(_) => 13,
            Self::Other(kind) => kind,
        }
    }
}

/// Where a stream's capture stands.
#[derive(Clone, Copy, Debug, Default)]
pub struct CaptureInfo {
    /// A `CUstreamCaptureStatus`. The other fields count only while it is [active](Self::ACTIVE).
    pub status: u32,
    /// Tells the capture from every other in the process.
    pub id: u64,
    /// The graph so far.
    pub graph: RawGraph,
    /// The address of a list of the nodes that the next one will follow. It lasts until the stream's next call.
    pub last_nodes: usize,
    /// The address of a list of the data of those edges, or 0 if the driver is too old to have any.
    pub last_data: usize,
    /// The length of those lists.
    pub count: usize,
}

impl CaptureInfo {
    /// The status of a stream that is capturing.
    pub const ACTIVE: u32 = 1;
    /// The status of a stream whose capture has been broken, and not yet ended.
    pub const INVALIDATED: u32 = 2;
}

/// `CUgraphExecUpdateResultInfo`, which the runtime lays out in the same way.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
#[expect(missing_docs, reason = "the fields are the driver's")]
pub struct UpdateReport {
    pub result: u32,
    pub node: RawNode,
    pub from_node: RawNode,
}

/// What `CUDA_GRAPH_INSTANTIATE_PARAMS` says of a failure.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
#[expect(missing_docs, reason = "the fields are the driver's")]
pub struct InstantiationReport {
    pub node: RawNode,
    pub result: u32,
}

/// A kind of call that captures restrict.
#[derive(Clone, Copy, Debug)]
pub enum Restricted {
    /// One that the captures' modes may forbid, such as an allocation.
    Unsafe,
    /// Any use of a stream. Its capture must be whole, and no captured stream may synchronise with it.
    Use(RawStream),
    /// A use that a captured stream does not allow.
    Question(RawStream),
}

/// Recording streams' work in a graph.
pub trait Captures {
    /// Starts a capture: into a new graph, or `into` this one, after these nodes.
    fn begin_capture(&self, stream: RawStream, mode: u32, into: Option<(RawGraph, &[Link])>) -> Result<()>;
    /// Ends the capture that began in this stream.
    fn end_capture(&self, stream: RawStream) -> Result<RawGraph>;
    /// A `CUstreamCaptureStatus`.
    fn capture_status(&self, stream: RawStream) -> Result<u32>;
    /// Where the stream's capture stands.
    fn capture_info(&self, stream: RawStream) -> Result<CaptureInfo>;
    /// Adds to the nodes that the stream's next one will follow, or replaces them.
    fn update_capture(&self, stream: RawStream, links: &[Link], flags: u32) -> Result<()>;
    /// Captures a call of a host function.
    ///
    /// # Safety
    /// It must be sound to call whenever the graph runs.
    unsafe fn capture_host(&self, stream: RawStream, host: HostNode) -> Result<()>;
    /// Captures a node that records the event, or else one that waits for it.
    fn capture_event(&self, stream: RawStream, event: RawEvent, records: bool) -> Result<()>;
    /// Captures a copy, with its sides as they were declared.
    ///
    /// # Safety
    /// The stream must be capturing, and both sides must be valid whenever the graph runs.
    unsafe fn capture_copy(&self, stream: RawStream, copy: &CopyNode) -> Result<()>;
    /// Does to the captures in progress what such a call would, and fails as it would.
    fn admit(&self, call: Restricted) -> Result<()>;
}

/// Building graphs, and asking about them.
pub trait Graphs {
    /// Creates an empty graph.
    fn create_graph(&self) -> Result<RawGraph>;
    /// Copies a graph.
    fn clone_graph(&self, graph: RawGraph) -> Result<RawGraph>;
    /// The node of `clone` that was copied from `original`.
    fn find_in_clone(&self, original: RawNode, clone: RawGraph) -> Result<RawNode>;
    /// Destroys a graph and its nodes.
    ///
    /// # Safety
    /// Their handles may not be used afterwards.
    unsafe fn destroy_graph(&self, graph: RawGraph) -> Result<()>;
    /// Writes a graph to a file, in the DOT language.
    fn print_graph(&self, graph: RawGraph, path: &CStr, flags: u32) -> Result<()>;

    /// Creates a value that kernels set, for a conditional node of this graph.
    fn create_condition(&self, graph: RawGraph, default: u32, flags: u32) -> Result<u64>;
    /// Adds a node that follows those `after`. An allocation is given its address, and a conditional its bodies.
    ///
    /// # Safety
    /// The lists that it points to must be valid now, and its work must be sound whenever the graph runs.
    unsafe fn add_node(&self, graph: RawGraph, after: &[RawNode], work: &mut Node) -> Result<RawNode>;
    /// What a node does. The lists that it points to last until the node changes.
    fn node(&self, node: RawNode) -> Result<Node>;
    /// Gives a node other work of the same type: in its graph, or `only_in` an executable graph.
    ///
    /// # Safety
    /// As for [`add_node`](Self::add_node).
    unsafe fn set_node(&self, only_in: Option<RawExecutable>, node: RawNode, work: &Node) -> Result<()>;
    /// Removes a node and its edges.
    ///
    /// # Safety
    /// The handle may not be used afterwards.
    unsafe fn destroy_node(&self, node: RawNode) -> Result<()>;
    /// A kernel node's `CUlaunchAttributeID`.
    fn node_attribute(&self, node: RawNode, attribute: u32) -> Result<AttributeValue>;
    /// Sets a kernel node's `CUlaunchAttributeID`.
    fn set_node_attribute(&self, node: RawNode, attribute: u32, value: &AttributeValue) -> Result<()>;
    /// Gives one kernel node the attributes of another.
    fn copy_node_attributes(&self, target: RawNode, source: RawNode) -> Result<()>;

    /// A graph's nodes: all, or only those that follow none.
    fn nodes(&self, graph: RawGraph, only_roots: bool) -> Result<Vec<RawNode>>;
    /// The nodes that this one follows directly, or with `later` those that follow it.
    fn neighbours(&self, node: RawNode, later: bool) -> Result<Vec<Link>>;
    /// A graph's edges.
    fn edges(&self, graph: RawGraph) -> Result<Vec<Edge>>;
    /// Adds edges, or removes them.
    fn set_edges(&self, graph: RawGraph, edges: &[Edge], present: bool) -> Result<()>;

    /// Creates an object with `count` references. Another thread calls `destructor` when the last has gone.
    ///
    /// # Safety
    /// That call must be sound.
    unsafe fn create_user_object(&self, destructor: HostNode, count: u32, flags: u32) -> Result<RawUserObject>;
    /// Gives the caller more references, or with `graph` gives them to that graph, under these flags.
    fn retain_user_object(&self, object: RawUserObject, count: u32, graph: Option<(RawGraph, u32)>) -> Result<()>;
    /// Drops references of the caller's, or of a graph's.
    fn release_user_object(&self, object: RawUserObject, count: u32, graph: Option<RawGraph>) -> Result<()>;
}

/// Graphs that are ready to run.
pub trait Executables {
    /// Makes an executable copy of a graph. `report` says what stood in the way.
    fn instantiate(
        &self,
        graph: RawGraph,
        flags: u64,
        report: Option<&mut InstantiationReport>,
    ) -> Result<RawExecutable>;
    /// The flags that it was made with.
    fn executable_flags(&self, executable: RawExecutable) -> Result<u64>;
    /// Destroys it. Its queued launches still run.
    ///
    /// # Safety
    /// The handle may not be used afterwards.
    unsafe fn destroy_executable(&self, executable: RawExecutable) -> Result<()>;
    /// Does the work of a first launch in advance.
    fn upload(&self, executable: RawExecutable, stream: RawStream) -> Result<()>;
    /// Queues it, behind its own earlier launches too.
    fn launch_graph(&self, executable: RawExecutable, stream: RawStream) -> Result<()>;
    /// Gives it the work of a graph of the same shape. `report` says what stood in the way.
    fn update(&self, executable: RawExecutable, graph: RawGraph, report: &mut UpdateReport) -> Result<()>;
    /// Whether a kernel, copy or fill node does its work.
    fn is_enabled(&self, executable: RawExecutable, node: RawNode) -> Result<bool>;
    /// Turns such a node on or off.
    fn set_enabled(&self, executable: RawExecutable, node: RawNode, enabled: bool) -> Result<()>;
}
