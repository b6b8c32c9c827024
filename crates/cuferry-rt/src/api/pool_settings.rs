//! Creating and configuring pools.

use crate::{
    abi::{In, Out},
    call::exports,
    codes,
    error::{Error, Result, require},
    state::{device::Device, ordered::Pool, runtime},
};
use cuferry_core::hal::{
    MemoryKind,
    graphs::Restricted,
    pools::{Access, Location, PoolProperties, RawPool},
};
use std::{ops::RangeInclusive, sync::Arc};

/// The attributes that are an `int`. The others have 64 bits.
const POLICIES: RangeInclusive<i32> = 1..=3;

exports! {
    cudaMemPoolCreate(out: Out<usize>, properties: In<PoolProperties>) = |_| {
        out.required()?.set(create(properties.get("the properties")?)?)
    };
    cudaMemPoolDestroy(pool: usize) = |_| destroy(pool);
    cudaDeviceGetDefaultMemPool(out: Out<usize>, device: i32) = |_| out.set(default_of(device)?);
    cudaDeviceGetMemPool(out: Out<usize>, device: i32) = |_| out.set(current_of(device)?);
    cudaDeviceSetMemPool(device: i32, pool: usize) = |_| choose(device, pool);
    cudaMemGetDefaultMemPool(out: Out<usize>, at: In<Location>, kind: u32) =
        |_| out.set(default_of(device_at(at, kind)?)?);
    cudaMemGetMemPool(out: Out<usize>, at: In<Location>, kind: u32) = |_| out.set(current_of(device_at(at, kind)?)?);
    cudaMemSetMemPool(at: In<Location>, kind: u32, pool: usize) = |_| choose(device_at(at, kind)?, pool);

    cudaMemPoolGetAttribute(pool: usize, attribute: i32, out: Out<u8>) = |_| {
        let (device, pool) = find(pool)?;
        match device.services.pool_attribute(*pool.claim, attribute)? {
            value if POLICIES.contains(&attribute) => out.cast().set(value as i32),
            value if is_default(&device, &pool) => out.cast().set(device.with_cache_share(attribute, value)),
            value => out.cast().set(value),
        }
    };
    cudaMemPoolSetAttribute(pool: usize, attribute: i32, value: In<u8>) = |_| {
        let (device, pool) = find(pool)?;
        let value = match POLICIES.contains(&attribute) {
            true => value.cast::<u32>().get("the value")?.into(),
            false => value.cast::<u64>().get("the value")?,
        };
        match is_default(&device, &pool) {
            true => device.set_default_pool_attribute(*pool.claim, attribute, value),
            false => Ok(device.services.set_pool_attribute(*pool.claim, attribute, value)?),
        }
    };
    cudaMemPoolGetAccess(out: Out<u32>, pool: usize, location: In<Location>) = |_| {
        let (location, (device, pool)) = (location.get("the location")?, find(pool)?);
        out.set(device.services.pool_access(*pool.claim, location)?)
    };
    cudaMemPoolSetAccess(pool: usize, access: In<Access>, count: usize) = |_| {
        set_access(pool, access.list(count, "access descriptors")?)
    };
    cudaMemPoolTrimTo(pool: usize, keep: usize) = |_| trim(pool, keep);
}

/// A pool, and its device.
pub fn find(handle: usize) -> Result<(Arc<Device>, Pool)> {
    let runtime = runtime::ready()?;
    let pool = runtime.pools.get(handle).ok_or_else(|| Error::invalid(runtime.pools.refusal(handle).why))?;
    Ok((runtime.device(pool.ordinal.unwrap_or_else(|| runtime.current_ordinal()))?, pool))
}

fn is_default(device: &Device, pool: &Pool) -> bool {
    device.default_pool() == Some(*pool.claim)
}

/// Enters one of a device's pools in the table, whoever made it, and returns its handle.
fn adopt(device: &Device, raw: RawPool) -> usize {
    let pools = &device.runtime.pools;
    let claim = pools.get(raw.as_raw()).map_or_else(|| raw.into(), |known| known.claim);
    pools.insert(raw.as_raw(), Pool { claim, kind: MemoryKind::Device, ordinal: Some(device.ordinal) });
    raw.as_raw()
}

/// A device and its default pool, which now takes over from the cache.
fn take_over(number: i32) -> Result<(Arc<Device>, RawPool)> {
    let runtime = runtime::ready()?;
    let device = runtime.device(runtime.ordinal(number)?)?;
    let pool = device.services.default_pool()?;
    _ = runtime.default_pools[device.ordinal].set(pool);
    Ok((device, pool))
}

/// Only `cudaDeviceGetDefaultMemPool` refuses a wrong number with `cudaErrorInvalidDevice`.
fn valid(number: i32) -> Result<i32> {
    runtime::get()?.ordinal(number).map(|_| number).map_err(|error| Error::invalid(error.why))
}

fn default_of(number: i32) -> Result<usize> {
    take_over(number).map(|(device, pool)| adopt(&device, pool))
}

fn current_of(number: i32) -> Result<usize> {
    let (device, _) = take_over(valid(number)?)?;
    Ok(adopt(&device, device.services.current_pool()?))
}

/// The device whose pool a location and a `cudaMemAllocationType` mean.
fn device_at(location: In<Location>, kind: u32) -> Result<i32> {
    let location = location.get("the location")?;
    require!(
        (1..=4).contains(&location.kind) && (1..=2).contains(&kind),
        "the location or the type of allocation is unknown"
    );
    require!(
        location.kind == Location::DEVICE && kind == PoolProperties::PINNED,
        codes::NOT_SUPPORTED,
        "only a device's own memory has a default and a current pool: for other memory, use cudaMemPoolCreate"
    );
    valid(location.id)
}

fn create(properties: PoolProperties) -> Result<usize> {
    let (device, ordinal) = (runtime::current()?, properties.location.ordinal());
    // Destroyed pools hold address space, and a program need never wait for the device.
    let raw = device.ending_pools(|| device.services.create_pool(&properties))?;
    let kind = match ordinal {
        _ if properties.allocation_type != PoolProperties::PINNED => MemoryKind::Managed,
        Some(_) => MemoryKind::Device,
        None => MemoryKind::Pinned,
    };
    let ordinal = ordinal.filter(|&ordinal| ordinal < device.runtime.device_count());
    device.runtime.pools.insert(raw.as_raw(), Pool { claim: raw.into(), kind, ordinal });
    Ok(raw.as_raw())
}

fn destroy(handle: usize) -> Result<()> {
    let (device, pool) = find(handle)?;
    require!(!is_default(&device, &pool), "a default pool cannot be destroyed");
    device.admit(Restricted::Unsafe)?;
    device.runtime.pools.remove(handle)?;
    // The driver can crash over a stream that knew of a pool, so it must have none that the program has destroyed.
    for stream in device.runtime.streams.take_retired() {
        // SAFETY: the table no longer has the handle.
        _ = unsafe { stream.device.backend().destroy_stream(stream.raw) };
    }
    // SAFETY: the table no longer has the handle.
    unsafe { device.destroy_pool(pool.claim) }
}

fn choose(number: i32, handle: usize) -> Result<()> {
    let ((device, _), (_, pool)) = (take_over(valid(number)?)?, find(handle)?);
    device.choose_pool(&pool.claim)
}

fn set_access(handle: usize, access: &[Access]) -> Result<()> {
    let (device, pool) = find(handle)?;
    let opens = |it: &Access| it.flags != 0 && it.location.ordinal().is_some_and(|other| other != device.ordinal);
    require!(
        !(is_default(&device, &pool) && device.has_cached_allocations() && access.iter().any(opens)),
        codes::NOT_SUPPORTED,
        "the pool cannot open what was allocated before its handle was taken: take the handle first"
    );
    Ok(device.services.set_pool_access(*pool.claim, access)?)
}

fn trim(handle: usize, keep: usize) -> Result<()> {
    let (device, pool) = find(handle)?;
    device.services.trim_pool(*pool.claim, keep)?;
    // The cache behind `cudaMalloc` goes too, for the sake of other libraries and processes.
    if is_default(&device, &pool) {
        device.trim_caches(0);
    }
    Ok(())
}
