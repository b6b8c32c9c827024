//! Allocation, pointers, fills and arrays.

use crate::{
    contexts::{self, any_backend, backend},
    entry::{INVALID_VALUE, Out, Status, entry_points, put},
    graphs, mappings,
    streams::ContextStream,
};
use cuferry_hal::{
    ArrayShape, Backend, BoxFill, Channel, ChannelFormat, Code, MemoryKind, Pattern, PointerInfo, RawArray, RawTexture,
    Result, Sampling,
};
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, BTreeSet},
    slice,
    sync::Arc,
};

const HOST_POINTER: u32 = 4;
const SYNC_MEMOPS: u32 = 6;
const MAPPING_SIZE: u32 = 18;
const MAPPED: u32 = 2;
const PAGE: usize = 4096;

/// The allocations that have that attribute. It is only remembered.
static SYNCING: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// The flags that pinned memory was made with, and whether that was by registering it.
static HOST_FLAGS: Mutex<BTreeMap<usize, (u32, bool)>> = Mutex::new(BTreeMap::new());

/// Each `CUarray_format`.
const FORMATS: [(u32, Channel); 8] = {
    use Channel::*;
    [(1, U8), (2, U16), (3, U32), (8, I8), (9, I16), (10, I32), (16, F16), (32, F32)]
};

#[repr(C)]
pub struct ArrayDescriptor {
    extent: [usize; 3],
    format: u32,
    channels: u32,
    flags: u32,
}

fn is_registered(base: usize) -> bool {
    HOST_FLAGS.lock().get(&base).is_some_and(|&(_, is_registered)| is_registered)
}

fn allocate_pinned(made: Out, bytes: usize, flags: u32) -> Status {
    allocate(made, |it| it.allocate_pinned(bytes).inspect(|&at| _ = HOST_FLAGS.lock().insert(at, (flags, false))))
}

fn allocate(made: Out, how: impl FnOnce(&dyn Backend) -> Result<usize>) -> Status {
    graphs::forbid()?;
    let context = contexts::current()?;
    let address = how(&*context.backend)?;
    context.memory.lock().insert(address);
    put(made, address)
}

fn free(address: usize, how: impl FnOnce(&dyn Backend) -> Result<()>) -> Status {
    free_on(backend(), address, how)
}

/// NVIDIA's driver needs no current context to free or unregister host memory.
fn free_on_host(address: usize, how: impl FnOnce(&dyn Backend) -> Result<()>) -> Status {
    let owner = contexts::all().into_iter().find(|context| context.memory.lock().contains(&address));
    free_on(owner.map_or_else(backend, |owner| Ok(owner.backend.clone())), address, how)
}

fn free_on(device: Status<Arc<dyn Backend>>, address: usize, how: impl FnOnce(&dyn Backend) -> Result<()>) -> Status {
    graphs::forbid()?;
    how(&*device?)?;
    SYNCING.lock().remove(&address);
    contexts::all().iter().for_each(|context| _ = context.memory.lock().remove(&address));
    Ok(())
}

unsafe fn pointer_attribute(which: u32, answer: *mut u8, address: usize) -> Status {
    let found = any_backend()?.pointer_info(address)?;
    let value = found.map_or(0, |found| match which {
        2 => 1 + usize::from(found.kind != MemoryKind::Pinned && !mappings::is_on_host(found.base)),
        3 => found.device_address,
        HOST_POINTER if found.kind != MemoryKind::Device => address,
        SYNC_MEMOPS => SYNCING.lock().contains(&found.base).into(),
        8 => (found.kind == MemoryKind::Managed).into(),
        9 => contexts::gpu_of(found.ordinal),
        11 => found.base,
        12 => found.bytes,
        16 if found.device_address != 0 => 3,
        MAPPING_SIZE => found.bytes.next_multiple_of(if is_registered(found.base) { PAGE } else { 2 << 20 }),
        _ => 0,
    });
    unsafe {
        if matches!(which, 3 | HOST_POINTER | 11 | 12 | MAPPING_SIZE) {
            *answer.cast() = value
        } else {
            *answer.cast() = value as u32
        }
    }
    Ok(())
}

/// `width` counts elements.
fn fill(stream: ContextStream, address: usize, pitch: usize, pattern: Pattern, width: usize, height: usize) -> Status {
    let width = match pattern {
        Pattern::U8(_) => width,
        Pattern::U16(_) => width * 2,
        Pattern::U32(_) => width * 4,
    };
    stream.queue(move |backend, raw| unsafe { backend.fill(&BoxFill { address, width, height, pitch, pattern }, raw) })
}

entry_points! {
    [cuMemGetInfo_v2] 3020 (free: Out, total: Out) |_| {
        let room = backend()?.memory_info()?;
        put(free, room.0).and(put(total, room.1))
    };
    [cuMemAlloc_v2] 3020 (made: Out, bytes: usize) |_| allocate(made, |it| it.allocate(bytes));
    [cuMemAllocAsync] 11020 (made: Out, bytes: usize, _handle: usize) |_| allocate(made, |it| it.allocate(bytes));
    [cuMemAllocManaged] 6000 (made: Out, bytes: usize, _flags: u32) |_| allocate(made, |it| it.allocate_managed(bytes));
    [cuMemHostAlloc] 2020 (made: Out, bytes: usize, flags: u32) |_| allocate_pinned(made, bytes, flags);
    [cuMemAllocHost_v2] 3020 (made: Out, bytes: usize) |_| allocate_pinned(made, bytes, 0);
    [cuMemHostGetFlags] 2030 (flags: Out<u32>, at: usize) |_| {
        let found = backend()?.pointer_info(at)?.filter(|it| it.kind == MemoryKind::Pinned).ok_or(INVALID_VALUE)?;
        put(flags, HOST_FLAGS.lock().get(&found.base).map_or(0, |&(flags, _)| flags) | MAPPED)
    };
    [cuMemHostRegister_v2] 6050 (at: usize, bytes: usize, flags: u32) |_| {
        // An allocation has its last page to itself.
        let on_page = backend()?.pointer_info(at - at % PAGE)?;
        if on_page.is_some_and(|it| it.base + it.bytes <= at && !is_registered(it.base)) {
            return Err(Code::ALREADY_REGISTERED.into());
        }
        allocate(Some(&mut 0), |it| unsafe { it.register(at, bytes) }.map(|()| at))?;
        HOST_FLAGS.lock().insert(at, (flags, true));
        Ok(())
    };
    [cuMemFree_v2] 3020 (at: usize) |_| free(at, |it| unsafe { it.free(at) });
    [cuMemFreeAsync] 11020 (at: usize, handle: usize) |stream| {
        stream(handle)?.wait().and_then(|()| free(at, |it| unsafe { it.free(at) }))
    };
    [cuMemFreeHost] 2000 (at: usize) |_| free_on_host(at, |it| unsafe { it.free_pinned(at) });
    [cuMemHostUnregister] 4000 (at: usize) |_| free_on_host(at, |it| unsafe { it.unregister(at) });

    [cuPointerGetAttribute] 4000 (answer: *mut u8, which: u32, at: usize) |_| unsafe {
        let has_it = |found: &PointerInfo| which != HOST_POINTER || found.kind != MemoryKind::Device;
        backend()?.pointer_info(at)?.filter(has_it).ok_or(INVALID_VALUE)?;
        pointer_attribute(which, answer, at)
    };
    [cuPointerGetAttributes] 7000 (count: u32, which: *const u32, answers: *const *mut u8, at: usize) |_| unsafe {
        let answers = slice::from_raw_parts(answers, count as usize).iter().enumerate();
        answers.map(|(index, &answer)| (*which.add(index), answer)).try_for_each(|(which, answer)| {
            pointer_attribute(which, answer, at)
        })
    };
    [cuPointerSetAttribute] 6000 (value: &u32, which: u32, at: usize) |_| {
        let base = backend()?.pointer_info(at)?.filter(|_| which == SYNC_MEMOPS).ok_or(INVALID_VALUE)?.base;
        _ = if *value == 0 { SYNCING.lock().remove(&base) } else { SYNCING.lock().insert(base) };
        Ok(())
    };
    [cuMemGetAddressRange_v2] 3020 (base: Out, bytes: Out, at: usize) |_| {
        let found = backend()?.pointer_info(at)?.ok_or(Code::NOT_FOUND)?;
        put(base, found.base).and(put(bytes, found.bytes))
    };

    [cuMemsetD8Async, cuMemsetD8Async_ptsz] 3020 (at: usize, value: u8, count: usize, handle: usize) |stream| {
        fill(stream(handle)?, at, 0, Pattern::U8(value), count, 1)
    };
    [cuMemsetD16Async] 3020 (at: usize, value: u16, count: usize, handle: usize) |stream| {
        fill(stream(handle)?, at, 0, Pattern::U16(value), count, 1)
    };
    [cuMemsetD32Async] 3020 (at: usize, value: u32, count: usize, handle: usize) |stream| {
        fill(stream(handle)?, at, 0, Pattern::U32(value), count, 1)
    };
    [cuMemsetD2D8Async] 3020 (at: usize, pitch: usize, value: u8, width: usize, height: usize, handle: usize) |stream| {
        fill(stream(handle)?, at, pitch, Pattern::U8(value), width, height)
    };
    [cuMemsetD2D16Async] 3020 (at: usize, pitch: usize, value: u16, width: usize, height: usize, handle: usize)
    |stream| {
        fill(stream(handle)?, at, pitch, Pattern::U16(value), width, height)
    };
    [cuMemsetD2D32Async] 3020 (at: usize, pitch: usize, value: u32, width: usize, height: usize, handle: usize)
    |stream| {
        fill(stream(handle)?, at, pitch, Pattern::U32(value), width, height)
    };

    [cuArray3DCreate_v2] 3020 (made: Out, descriptor: &ArrayDescriptor) |_| {
        let &ArrayDescriptor { extent, format, channels, flags } = descriptor;
        let (_, channel) = FORMATS.into_iter().find(|&(code, _)| code == format).ok_or(INVALID_VALUE)?;
        let shape = ArrayShape { extent, format: ChannelFormat { channel, count: channels as usize }, flags };
        put(made, backend()?.create_array(&shape)?.as_raw())
    };
    [cuArray3DGetDescriptor_v2] 3020 (descriptor: Out<ArrayDescriptor>, array: RawArray) |_| {
        let ArrayShape { extent, format: ChannelFormat { channel, count }, flags } = backend()?.array_shape(array)?;
        let (format, _) = FORMATS.into_iter().find(|&(_, known)| known == channel).ok_or(INVALID_VALUE)?;
        put(descriptor, ArrayDescriptor { extent, format, channels: count as u32, flags })
    };
    [cuArrayDestroy] 2000 (array: RawArray) |_| Ok(unsafe { backend()?.destroy_array(array) }?);
    // No twin samples a texture, so only the array matters.
    [cuTexObjectCreate] 5000 (made: Out, resource: &[RawArray; 2], _texture: usize, _view: usize) |_| {
        put(made, backend()?.create_texture(resource[1], &Sampling::default())?.as_raw())
    };
    [cuTexObjectDestroy] 5000 (texture: RawTexture) |_| Ok(unsafe { backend()?.destroy_texture(texture) }?);
}
