//! [`Arrays`] on the CPU device.

use super::{
    Outcome, Refusal,
    device::{Device, Shared},
    space::Array,
    transfer::{MappedBox, Owner},
};
use crate::{
    ArrayShape, Arrays, RawArray, RawTexture, Result, Sampling,
    services::{Resource, Sampler},
};

pub(super) const LAYERED: u32 = 0x01;
const SURFACE: u32 = 0x02;
pub(super) const CUBEMAP: u32 = 0x04;
const GATHER: u32 = 0x08;

/// Width in bytes, height and depth, with 1 for an axis that the array lacks.
fn byte_extent(shape: &ArrayShape) -> [usize; 3] {
    let [width, height, depth] = shape.extent;
    [width * shape.format.bytes(), height.max(1), depth.max(1)]
}

fn check_shape(shape: &ArrayShape) -> Outcome {
    let ArrayShape { extent: extent @ [width, height, depth], format, flags } = *shape;
    let (layered, cubemap) = (flags & LAYERED != 0, flags & CUBEMAP != 0);
    let largest = match (layered || cubemap, depth) {
        (true, _) => [32_768, 32_768, 2048],
        (false, 0) => [131_072, 65_536, 0],
        (false, _) => [16_384; 3],
    };
    let problem = if ![1, 2, 4].contains(&format.count) {
        format!("it can have 1, 2 or 4 channels, not {}", format.count)
    } else if flags & !(LAYERED | SURFACE | CUBEMAP | GATHER) != 0 {
        format!("the CPU device does not have the flags {flags:#x}")
    } else if width == 0 || if layered { depth == 0 } else { height == 0 && depth != 0 } {
        "an axis is missing".into()
    } else if cubemap && (width != height || if layered { !depth.is_multiple_of(6) } else { depth != 6 }) {
        "a cube map has six square faces".into()
    } else if flags & GATHER != 0 && (height == 0 || depth != 0) {
        "only a 2D array can gather".into()
    } else if extent.iter().zip(largest).any(|(&len, most)| len > most) {
        format!("the largest of its kind is {largest:?}")
    } else {
        return Ok(());
    };
    Err(Refusal::invalid(format!("there can be no array of {extent:?} elements: {problem}")))
}

/// The shapes of all the levels that a mipmapped array can have. Layers and faces are not halved.
pub fn mipmap_levels(first: &ArrayShape) -> impl Iterator<Item = ArrayShape> {
    let axes = if first.flags & (LAYERED | CUBEMAP) == 0 { 3 } else { 2 };
    std::iter::successors(Some(*first), move |above| {
        let mut level = *above;
        level.extent[..axes].iter_mut().filter(|len| **len > 1).for_each(|len| *len /= 2);
        (level.extent != above.extent).then_some(level)
    })
}

impl Array {
    /// Checks a box in the array.
    pub fn side(self, origin: [usize; 3], extent: [usize; 3]) -> Outcome<MappedBox> {
        let whole = byte_extent(&self.shape);
        if (0..3).any(|axis| origin[axis].saturating_add(extent[axis]) > whole[axis]) {
            let detail = format!("the box {extent:?} at {origin:?} leaves an array of {whole:?} (x is in bytes)");
            return Err(Refusal::invalid(detail));
        }
        let strides = [whole[0], whole[0] * whole[1]];
        let host = self.block.host() + origin[0] + origin[1] * strides[0] + origin[2] * strides[1];
        Ok(MappedBox { host, strides, owner: Owner::Block(self.block) })
    }
}

impl Arrays for Device {
    fn create_array(&self, shape: &ArrayShape) -> Result<RawArray> {
        let array = self.call("create_array", || {
            check_shape(shape)?;
            self.shared.space.create_array(*shape, byte_extent(shape).iter().product(), self.ordinal)
        })?;
        // SAFETY: this back end looks every handle up before it uses it.
        Ok(unsafe { RawArray::from_raw(array) })
    }

    unsafe fn destroy_array(&self, array: RawArray) -> Result<()> {
        self.release("destroy_array", || {
            self.shared.scheduler.drain(self.shared.space.array(array.as_raw())?.block.ordinal);
            self.shared.space.destroy_array(array.as_raw())
        })
    }

    fn array_shape(&self, array: RawArray) -> Result<ArrayShape> {
        self.call("array_shape", || Ok(self.shared.space.array(array.as_raw())?.shape))
    }

    fn create_texture(&self, array: RawArray, sampling: &Sampling) -> Result<RawTexture> {
        let Shared { space, textures, .. } = &*self.shared;
        let texture = self.call("create_texture", || {
            let sampler = Sampler::of(sampling, space.array(array.as_raw())?.shape.format.channel);
            textures.create(space, &Resource::Array(array), &sampler, self.ordinal)
        })?;
        // SAFETY: this back end looks every handle up before it uses it.
        Ok(unsafe { RawTexture::from_raw(texture) })
    }

    unsafe fn destroy_texture(&self, texture: RawTexture) -> Result<()> {
        self.release("destroy_texture", || self.shared.textures.destroy(texture.as_raw()))
    }
}
