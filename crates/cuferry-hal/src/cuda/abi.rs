//! The driver's structs and constants. Handles and addresses are all pointer-sized integers.

#[cfg(not(target_pointer_width = "64"))]
compile_error!("the CUDA driver needs a 64-bit target");

/// `CU_MEMHOSTALLOC_*` and `CU_MEMHOSTREGISTER_*`: portable and device-mapped.
pub const PORTABLE_AND_MAPPED: u32 = 1 | 2;
pub const ATTACH_GLOBAL: u32 = 1;
pub const DEVICE_CPU: i32 = -1;
pub const STREAM_NON_BLOCKING: u32 = 1;
pub const CAPTURE_MODE_RELAXED: u32 = 2;
pub const EVENT_BLOCKING_SYNC: u32 = 1;
pub const EVENT_DISABLE_TIMING: u32 = 2;
pub const ACCESS_IN_STREAM_ORDER: u32 = 1;
pub const ACCESS_ANY: u32 = 3;
pub const JIT_ERROR_LOG: u32 = 5;
pub const JIT_ERROR_LOG_BYTES: u32 = 6;
pub const RESOURCE_ARRAY: u32 = 0;

/// `CUmemorytype`.
pub mod memory_type {
    pub const HOST: u32 = 1;
    pub const DEVICE: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const UNIFIED: u32 = 4;
}

/// `CUpointer_attribute`.
pub mod pointer {
    pub const MEMORY_TYPE: u32 = 2;
    pub const DEVICE_POINTER: u32 = 3;
    pub const HOST_POINTER: u32 = 4;
    pub const SYNC_MEMOPS: u32 = 6;
    pub const IS_MANAGED: u32 = 8;
    pub const DEVICE_ORDINAL: u32 = 9;
    pub const RANGE_START: u32 = 11;
    pub const RANGE_SIZE: u32 = 12;
}

/// `CU_MEMHOSTALLOC_WRITECOMBINED` and `CU_MEMHOSTREGISTER_IOMEMORY`, which are the same bit.
pub const HOST_UNCACHED: u32 = 4;
/// `CU_JIT_INPUT_PTX`.
pub const JIT_INPUT_PTX: u32 = 1;

/// `CUfunction_attribute`.
pub mod function {
    pub const MAX_THREADS_PER_BLOCK: u32 = 0;
    pub const STATIC_SHARED_BYTES: u32 = 1;
}

/// `CUdevice_attribute`.
pub mod device {
    pub const MAX_THREADS_PER_BLOCK: u32 = 1;
    pub const MAX_BLOCK: [u32; 3] = [2, 3, 4];
    pub const MAX_GRID: [u32; 3] = [5, 6, 7];
    pub const MAX_SHARED_BYTES: u32 = 8;
    pub const MAX_PITCH: u32 = 11;
    pub const TEXTURE_ALIGNMENT: u32 = 14;
    pub const MULTIPROCESSORS: u32 = 16;
    pub const INTEGRATED: u32 = 18;
    pub const UNIFIED_ADDRESSING: u32 = 41;
    pub const COMPUTE_MAJOR: u32 = 75;
    pub const COMPUTE_MINOR: u32 = 76;
    pub const PAGEABLE_ACCESS: u32 = 88;
    pub const HOST_POINTER_FOR_REGISTERED: u32 = 91;
    pub const MAX_SHARED_BYTES_OPT_IN: u32 = 97;
    pub const USES_HOST_PAGE_TABLES: u32 = 100;
}

/// One side of a [`Copy3d`].
#[derive(Default)]
#[repr(C)]
pub struct Copy3dSide {
    pub origin: [usize; 3],
    pub level_of_detail: usize,
    pub memory_type: u32,
    pub host: usize,
    pub device: usize,
    pub array: usize,
    /// Must be 0 except in a peer copy.
    pub context: usize,
    pub pitch: usize,
    pub rows_per_slice: usize,
}

/// `CUDA_MEMCPY3D` and `CUDA_MEMCPY3D_PEER`, which have one layout.
#[derive(Default)]
#[repr(C)]
pub struct Copy3d {
    pub source: Copy3dSide,
    pub target: Copy3dSide,
    pub extent: [usize; 3],
}

/// `CUmemcpyAttributes`.
#[derive(Default)]
#[repr(C)]
pub struct CopyAttributes {
    pub source_access: u32,
    pub location_hints: [[u32; 2]; 2],
    pub flags: u32,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[derive(Default)]
#[repr(C)]
pub struct ArrayDescriptor {
    pub extent: [usize; 3],
    pub format: u32,
    pub channels: u32,
    pub flags: u32,
}

/// `CUDA_RESOURCE_DESC`, for an array.
#[derive(Default)]
#[repr(C)]
pub struct ResourceDescriptor {
    pub kind: u32,
    pub array: usize,
    pub rest_of_union: [usize; 15],
    pub flags: u32,
}

const _: () = {
    assert!(size_of::<Copy3d>() == 200);
    assert!(size_of::<CopyAttributes>() == 24);
    assert!(size_of::<ArrayDescriptor>() == 40);
    assert!(size_of::<ResourceDescriptor>() == 144);
    assert!(size_of::<crate::services::Sampler>() == 104);
};

/// `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: crate::RawStream,
    pub attributes: *const crate::LaunchAttribute,
    pub attribute_count: u32,
}
