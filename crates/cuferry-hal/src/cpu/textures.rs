//! Texture and surface objects. A handle is the address of a description, which kernels read.

use super::{
    Outcome, Refusal,
    arrays::{CUBEMAP, LAYERED},
    executor,
    space::{AddressSpace, Block},
};
use crate::{
    Channel, ChannelFormat,
    services::{Resource, Sampler},
};
use parking_lot::{Mutex, RwLock};
use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, Weak},
};

const ADDRESS_ALIGNMENT: usize = 512;
const PITCH_ALIGNMENT: usize = 32;
// The driver's `CU_TRSF_*` flags.
const READS_INTEGERS: u32 = 0x01;
const NORMALIZED_COORDINATES: u32 = 0x02;
const SRGB: u32 = 0x10;

#[derive(Default)]
pub(super) struct Textures {
    live: RwLock<HashMap<usize, Texture>>,
    /// Programs destroy an object as soon as its last kernel is queued, and on a GPU that works. So each launch shares
    /// this list, and it is emptied only when none does.
    retired: Arc<Mutex<Vec<Texture>>>,
}

struct Texture {
    ordinal: usize,
    /// Set if it reads an array.
    array: Weak<Block>,
    description: Box<executor::Texture>,
}

impl Textures {
    pub fn count(&self) -> usize {
        self.live.read().len()
    }

    pub fn create(
        &self,
        space: &AddressSpace,
        resource: &Resource,
        sampler: &Sampler,
        ordinal: usize,
    ) -> Outcome<usize> {
        let linear = |address: usize, format: ChannelFormat, [width, height]: [usize; 2], pitch: usize| {
            let is_aligned = address.is_multiple_of(ADDRESS_ALIGNMENT) && pitch.is_multiple_of(PITCH_ALIGNMENT);
            let detail = "a texture's address must be a multiple of 512, and its pitch of 32";
            is_aligned
                .then_some((Weak::new(), address, format, [width, height, 1], pitch, 0))
                .ok_or_else(|| Refusal::invalid(detail))
        };
        let (array, data, format, extent, row_bytes, array_flags) = match *resource {
            Resource::Array(handle) | Resource::Mipmap { first: handle, .. } => {
                let array = space.array(handle.as_raw())?;
                if array.block.ordinal != ordinal {
                    return Err(Refusal::dead_handle("array", handle.as_raw()));
                }
                let (format, extent) = (array.shape.format, array.shape.extent.map(|len| len.max(1)));
                (
                    Arc::downgrade(&array.block),
                    array.block.base,
                    format,
                    extent,
                    extent[0] * format.bytes(),
                    array.shape.flags,
                )
            }
            Resource::Linear { address, format, bytes } => linear(address, format, [bytes / format.bytes(), 1], 0)?,
            Resource::Pitched { address, format, extent, pitch } => linear(address, format, extent, pitch)?,
        };
        let description = Box::new(executor::Texture {
            data,
            row_bytes,
            slice_bytes: row_bytes.saturating_mul(extent[1]),
            extent: extent.map(|len| len.min(i32::MAX as usize) as u32),
            channel: format.channel as u32,
            channel_count: format.count as u32,
            address_modes: sampler.address_modes,
            filter_mode: sampler.filter_mode,
            flags: sampler.flags | if array_flags & CUBEMAP != 0 { NORMALIZED_COORDINATES } else { 0 },
            coordinate_steps: coordinate_steps(extent, array_flags),
            border: border(format, sampler),
        });
        let handle = &raw const *description as usize;
        self.live.write().insert(handle, Texture { ordinal, array, description });
        Ok(handle)
    }

    /// The elements behind one of a device's textures, while both it and its array live.
    pub fn texels(&self, handle: usize, ordinal: usize) -> Option<Arc<Block>> {
        self.live.read().get(&handle).filter(|texture| texture.ordinal == ordinal)?.array.upgrade()
    }

    /// The description that has an address, even if its object has been destroyed.
    pub fn description_at(&self, address: usize) -> Option<Range<usize>> {
        let (live, retired) = (self.live.read(), self.retired.lock());
        let starts = live.values().chain(&*retired).map(|texture| &raw const *texture.description as usize);
        starts.map(|start| start..start + size_of::<executor::Texture>()).find(|range| range.contains(&address))
    }

    pub fn destroy(&self, handle: usize) -> Outcome {
        let texture = self.live.write().remove(&handle).ok_or_else(|| Refusal::dead_handle("texture", handle))?;
        let mut retired = self.retired.lock();
        retired.push(texture);
        if Arc::strong_count(&self.retired) == 1 {
            retired.clear();
        }
        Ok(())
    }

    /// No description is freed while the result lives.
    pub fn keep(&self) -> impl Send + use<> {
        self.retired.clone()
    }
}

/// A GPU rounds a normalised coordinate down to a fixed point, which is finer for a large texture.
fn coordinate_steps([width, height, depth]: [usize; 3], array_flags: u32) -> f32 {
    let depth = if array_flags & (LAYERED | CUBEMAP) == 0 { depth } else { 0 };
    let bits = match width.max(height).max(4 * depth) {
        ..=8192 => 21,
        8193..=65536 => 22,
        _ => 23,
    };
    (1 << bits) as f32
}

/// A GPU stores the border's colour as one more element, so it has only the format's channels and precision.
fn border(format: ChannelFormat, sampler: &Sampler) -> [u8; 16] {
    let stored = |value: f32| match format.channel {
        Channel::F16 => truncated_half(value),
        _ if sampler.flags & READS_INTEGERS != 0 => value.to_bits(),
        Channel::U8 => fraction(value.max(0.0), 8),
        Channel::I8 => fraction(value, 7),
        Channel::U16 => fraction(value.max(0.0), 16),
        Channel::I16 => fraction(value, 15),
        Channel::U32 | Channel::I32 | Channel::F32 => value.to_bits(),
    };
    let mut color = sampler.border_color;
    if format.channel == Channel::U8 && sampler.flags & (SRGB | READS_INTEGERS) == SRGB {
        for light in &mut color[..if format.count == 4 { 3 } else { 1 }] {
            *light = if *light <= 0.003_130_8 { *light * 12.92 } else { 1.055 * light.powf(1.0 / 2.4) - 0.055 };
        }
    }
    let (mut element, width) = ([0; 16], format.bytes() / format.count);
    for (channel, value) in element.chunks_mut(width).zip(color) {
        channel.copy_from_slice(&stored(value).to_le_bytes()[..width]);
    }
    element
}

/// The integer that stands for a value from -1 to 1. The value is first cut short, four bits beyond the integer's.
fn fraction(value: f32, bits: u32) -> u32 {
    let steps = f64::from(1 << (bits + 4));
    let scaled = (f64::from(value.clamp(-1.0, 1.0)) * steps).trunc() / steps * f64::from((1 << bits) - 1);
    // A tie goes towards zero.
    (scaled.abs() - 0.5).ceil().copysign(scaled) as i32 as u32
}

/// The bits of the nearest half towards zero.
fn truncated_half(value: f32) -> u32 {
    const LEAST_NORMAL: f32 = 1.0 / (1 << 14) as f32;
    let magnitude = match value.abs() {
        size if size.is_nan() => 0x7fff,
        f32::INFINITY => 0x7c00,
        size @ ..LEAST_NORMAL => (size / LEAST_NORMAL * 1024.0) as u32,
        size => ((size.to_bits() >> 13) - ((127 - 15) << 10)).min(0x7bff),
    };
    u32::from(value.is_sign_negative()) << 15 | magnitude
}
