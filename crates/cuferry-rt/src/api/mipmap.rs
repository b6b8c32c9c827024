//! Mipmapped arrays. Each level is an ordinary array, except that it is freed with the whole.

use crate::{
    abi::{In, Out, Triple},
    api::array,
    call::{Invocation, exports},
    codes,
    error::{Error, Result},
    state::{
        arrays::{Array, ChannelDesc},
        runtime,
    },
};
use cuferry_core::{
    calls::{self, Api},
    hal::graphs::Restricted,
};
use std::sync::Arc;

exports! {
    cudaMallocMipmappedArray(
        out: Out<usize>, element: In<ChannelDesc>, extent: Triple, levels: u32, flags: u32,
    ) = |call| {
        let (out, element) = (out.required()?, element.get("the channel descriptor")?);
        out.offer(0);
        out.set(allocate(call, element, extent.0, levels, flags)?)
    };
    cudaGetMipmappedArrayLevel(out: Out<usize>, mipmap: usize, level: u32) = |_| {
        let (_, mipmap) = runtime::ready()?.mipmaps.find(mipmap)?;
        let lacks = || Error::invalid(format!("there is no level {level}: the count is {}", mipmap.levels.len()));
        out.set(mipmap.levels.get(level as usize).ok_or_else(lacks)?.as_raw())
    };
    cudaFreeMipmappedArray(mipmap: usize) = |call| free(call, mipmap);
}

fn allocate(call: &Invocation, element: ChannelDesc, extent: [usize; 3], levels: u32, flags: u32) -> Result<usize> {
    let (device, shape) = (runtime::current()?, array::shape(element, extent, flags)?);
    device.admit(Restricted::Unsafe)?;
    let mipmap = device.with_room(|| device.services.create_mipmap(&shape, levels))?;
    let shapes: Result<Vec<_>, _> = mipmap.levels.iter().map(|&raw| device.backend().array_shape(raw)).collect();
    // SAFETY: the program has not been given any of the handles.
    let shapes = shapes.inspect_err(|_| _ = unsafe { device.services.destroy_mipmap(&mipmap) })?;
    for (&raw, shape) in mipmap.levels.iter().zip(shapes) {
        let level = Array { ordinal: device.ordinal, raw, shape, element, is_level: true };
        device.runtime.arrays.insert(raw.as_raw(), level);
        call.note(|| Api::CreateArray { handle: raw.as_raw(), shape });
    }
    let handle = mipmap.handle;
    device.runtime.mipmaps.insert(handle, (device.ordinal, Arc::new(mipmap)));
    Ok(handle)
}

fn free(call: &Invocation, handle: usize) -> Result<()> {
    let runtime = runtime::ready()?;
    if handle == 0 {
        return Ok(());
    }
    runtime.current_device()?.admit(Restricted::Unsafe)?;
    let (ordinal, mipmap) = runtime.mipmaps.remove(handle)?;
    for level in &mipmap.levels {
        _ = runtime.arrays.remove(level.as_raw());
        calls::note(call.name, codes::SUCCESS, || Api::FreeArray(level.as_raw()));
    }
    // SAFETY: the tables no longer have the handles.
    Ok(unsafe { runtime.device(ordinal)?.services.destroy_mipmap(&mipmap) }?)
}
