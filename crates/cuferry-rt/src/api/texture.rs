//! Texture and surface objects.

use crate::{
    abi::{In, Out},
    api::array,
    call::exports,
    codes,
    error::{Error, Result, require},
    pointer,
    state::{
        arrays::{Object, ResourceDesc, TextureDesc},
        device::Device,
        handles::Handles,
        runtime,
    },
};
use cuferry_core::hal::{
    Channel, ChannelFormat,
    services::{Resource, Sampler, View},
};

const LINEAR_FILTER: i32 = 1;

exports! {
    cudaCreateTextureObject(out: Out<u64>, resource: In<ResourceDesc>, texture: In<TextureDesc>, view: In<View>) = |_| {
        let (out, resource) = (out.required()?, resource.get("the resource")?);
        let texture = texture.get("the texture's description").map_err(|it| Error { code: codes::INVALID_HANDLE, ..it })?;
        out.set(create(resource, Some(texture), view.optional())?)
    };
    cudaDestroyTextureObject(object: u64) = |_| destroy(&runtime::ready()?.textures, object);
    cudaGetTextureObjectResourceDesc(out: Out<ResourceDesc>, object: u64) = |_| out.set(texture(object)?.resource);
    cudaGetTextureObjectTextureDesc(out: Out<TextureDesc>, object: u64) = |_| {
        out.set(texture(object)?.texture.unwrap_or_default())
    };
    cudaGetTextureObjectResourceViewDesc(out: Out<View>, object: u64) = |_| {
        out.set(texture(object)?.view.ok_or_else(|| Error::invalid("the texture was created without a view"))?)
    };
    cudaCreateSurfaceObject(out: Out<u64>, resource: In<ResourceDesc>) = |_| {
        out.required()?.set(create(resource.get("the resource")?, None, None)?)
    };
    cudaDestroySurfaceObject(object: u64) = |_| destroy(&runtime::ready()?.surfaces, object);
    cudaGetSurfaceObjectResourceDesc(out: Out<ResourceDesc>, object: u64) = |_| {
        let device = runtime::current()?;
        out.set(device.runtime.surfaces.find(key(&device, object))?.resource)
    };
}

impl ResourceDesc {
    fn resolve(&self, device: &Device) -> Result<(Resource, ChannelFormat)> {
        let (address, [width, height, pitch]) = (self.array_or_address, self.sizes);
        let (resource, format) = match (self.kind, self.element.format()) {
            (0, _) => return array::find(address).map(|array| (Resource::Array(array.raw), array.shape.format)),
            (1, _) => {
                let (_, mipmap) = device.runtime.mipmaps.find(address)?;
                let first = array::find(mipmap.levels.first().map_or(0, |level| level.as_raw()))?;
                return Ok((Resource::Mipmap { handle: mipmap.handle, first: first.raw }, first.shape.format));
            }
            (2 | 3, Err(error)) => return Err(error),
            (2, Ok(format)) => (Resource::Linear { address, format, bytes: width }, format),
            (3, Ok(format)) => (Resource::Pitched { address, format, extent: [width, height], pitch }, format),
            (kind, _) => {
                return Err(Error::invalid(format!("resType is {kind}; give one of the cudaResourceType values")));
            }
        };
        let is_reachable = pointer::allocation_at(device, address, "resource")?.is_some();
        require!(is_reachable, "the resource, {address:#x}, is ordinary host memory");
        Ok((resource, format))
    }
}

impl TextureDesc {
    fn sampler(&self, channel: Channel) -> Result<Sampler> {
        let (is_integer, normalizes) = (!matches!(channel, Channel::F16 | Channel::F32), self.normalizes_values != 0);
        let is_narrow = is_integer && !matches!(channel, Channel::I32 | Channel::U32);
        let reads_integers = is_integer && !(normalizes && is_narrow);
        let interpolates_integers = reads_integers && self.filter_mode == LINEAR_FILTER;
        require!(!interpolates_integers, codes::INVALID_FILTER, "integers cannot be interpolated: read them as floats");
        let only_narrow = "only integers of 8 or 16 bits can be read as normalised floats";
        require!(is_narrow || !normalizes, codes::INVALID_NORMALIZATION, "{only_narrow}");
        // The driver's `CU_TRSF_*` flags.
        let flags = [
            (reads_integers, 0x01),
            (self.normalized_coordinates != 0, 0x02),
            (self.srgb != 0, 0x10),
            (self.disables_trilinear_optimization != 0, 0x20),
            (self.seamless_cubemap != 0, 0x40),
        ];
        Ok(Sampler {
            address_modes: self.address_modes,
            filter_mode: self.filter_mode,
            flags: flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).sum(),
            max_anisotropy: self.max_anisotropy,
            mipmap_filter_mode: self.mipmap_filter_mode,
            mipmap_bias_and_clamps: self.mipmap_bias_and_clamps,
            border_color: self.border_color,
            reserved: [0; 12],
        })
    }
}

/// Each device numbers its own objects, from low numbers up.
fn key(device: &Device, object: u64) -> usize {
    object as usize ^ device.ordinal << 56
}

fn texture(object: u64) -> Result<Object> {
    let device = runtime::current()?;
    device.runtime.textures.find(key(&device, object))
}

fn create(given: ResourceDesc, texture: Option<TextureDesc>, view: Option<View>) -> Result<u64> {
    let device = runtime::current()?;
    let (resource, format) = given.resolve(&device)?;
    require!(texture.is_some() || matches!(resource, Resource::Array(_)), "a surface needs an array");
    let sampler = texture.map(|texture| texture.sampler(format.channel)).transpose()?;
    let object = device.services.create_object(&resource, sampler.as_ref(), view.as_ref())?;
    let objects = if texture.is_some() { &device.runtime.textures } else { &device.runtime.surfaces };
    objects.insert(key(&device, object), Object { ordinal: device.ordinal, resource: given, texture, view });
    Ok(object)
}

fn destroy(objects: &Handles<Object>, object: u64) -> Result<()> {
    if object == 0 {
        return Ok(());
    }
    let device = runtime::current()?;
    let is_texture = objects.remove(key(&device, object))?.texture.is_some();
    // SAFETY: the program is done with the object, and the table no longer has it.
    Ok(unsafe { device.services.destroy_object(object, is_texture) }?)
}
