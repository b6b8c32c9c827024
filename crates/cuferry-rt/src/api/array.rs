//! CUDA arrays and their channel descriptors.

use crate::{
    abi::{In, Out, Triple},
    call::{Invocation, exports},
    error::{Result, require},
    state::{
        arrays::{Array, ChannelDesc},
        runtime,
    },
};
use cuferry_core::{
    calls::Api,
    hal::{ArrayShape, graphs::Restricted},
};

const LAYERED: u32 = 1;
const CUBEMAP: u32 = 4;

exports! {
    cudaMallocArray(out: Out<usize>, element: In<ChannelDesc>, width: usize, height: usize, flags: u32) = |call| {
        allocate(call, out, element, [width, height, 0], flags)
    };
    cudaMalloc3DArray(out: Out<usize>, element: In<ChannelDesc>, extent: Triple, flags: u32) = |call| {
        allocate(call, out, element, extent.0, flags)
    };
    cudaFreeArray(array: usize) = |call| call.watch(|| Api::FreeArray(array), || free(array));
    cudaArrayGetInfo(element: Out<ChannelDesc>, extent: Out<Triple>, flags: Out<u32>, array: usize) = |_| {
        let Array { shape, element: given, .. } = find(array)?;
        element.offer(given);
        extent.offer(Triple(shape.extent));
        flags.offer(shape.flags);
        Ok(())
    };
    cudaGetChannelDesc(out: Out<ChannelDesc>, array: usize) = |_| out.required()?.set(find(array)?.element);
}

#[unsafe(no_mangle)]
extern "C" fn cudaCreateChannelDesc(x: i32, y: i32, z: i32, w: i32, kind: i32) -> ChannelDesc {
    ChannelDesc { bits: [x, y, z, w], kind }
}

pub fn find(handle: usize) -> Result<Array> {
    runtime::get()?.arrays.find(handle)
}

pub fn shape(element: ChannelDesc, extent: [usize; 3], flags: u32) -> Result<ArrayShape> {
    let ([width, height, depth], is_layered) = (extent, flags & LAYERED != 0);
    let has_axes = width > 0 && if is_layered { depth > 0 } else { height > 0 || depth == 0 };
    require!(has_axes, "an array of {extent:?} elements (x, y, z) lacks an axis");
    // The driver would cut a larger depth down to 32 bits.
    require!(u32::try_from(depth).is_ok(), "no array has a depth of {depth}");
    let has_faces = width == height && if is_layered { depth.is_multiple_of(6) } else { depth == 6 };
    require!(flags & CUBEMAP == 0 || has_faces, "a cube map has six square faces, and the extent is {extent:?}");
    Ok(ArrayShape { extent, format: element.format()?, flags })
}

fn allocate(
    call: &Invocation,
    out: Out<usize>,
    element: In<ChannelDesc>,
    extent: [usize; 3],
    flags: u32,
) -> Result<()> {
    let (out, element, device) = (out.required()?, element.get("the channel descriptor")?, runtime::current()?);
    out.offer(0);
    let shape = shape(element, extent, flags)?;
    device.admit(Restricted::Unsafe)?;
    let raw = device.heap.with_room(|_| Ok(device.backend().create_array(&shape)?))?;
    device.runtime.arrays.insert(raw.as_raw(), Array { ordinal: device.ordinal, raw, shape, element, is_level: false });
    call.note(|| Api::CreateArray { handle: raw.as_raw(), shape });
    out.set(raw.as_raw())
}

fn free(handle: usize) -> Result<()> {
    let runtime = runtime::ready()?;
    if handle == 0 {
        return Ok(());
    }
    require!(!find(handle)?.is_level, "the array is a level of a mipmapped one: use cudaFreeMipmappedArray");
    runtime.current_device()?.admit(Restricted::Unsafe)?;
    let Array { ordinal, raw, .. } = runtime.arrays.remove(handle)?;
    // SAFETY: the table no longer has the handle.
    Ok(unsafe { runtime.device(ordinal)?.backend().destroy_array(raw) }?)
}
