//! [`Inventory`] and [`Services`] on the CPU device. Hints about caches and placement are kept, and change nothing.

use super::{Machine, Outcome, Refusal, arrays::mipmap_levels, device::Device, limits::Limits, new_handle};
use crate::{
    ArrayShape, Arrays, Backend, Code, Error, Memory, MemoryKind, RawContext, RawEvent, RawStream, Result, Streams,
    graphs::{AttributeValue, Captures, Restricted},
    services::{
        CONTEXT_SYNC_MEMOPS, Identity, Inventory, Mipmap, Residence, Resource, Sampler, Services, SharedHandle, View,
    },
};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
};

const LAST_ATTRIBUTE: i32 = 147;
const PEER_ACCESS_UNSUPPORTED: Code = Code(217);
const PEER_ACCESS_ALREADY_ENABLED: Code = Code(704);
const PEER_ACCESS_NOT_ENABLED: Code = Code(705);
/// The `CUlaunchAttributeID`s that a stream can have.
const STREAM_ATTRIBUTES: [u32; 5] = [WINDOW, SYNCHRONIZATION_POLICY, 8, DOMAIN_MAP, DOMAIN];
const WINDOW: u32 = 1;
const SYNCHRONIZATION_POLICY: u32 = 3;
const DOMAIN_MAP: u32 = 9;
const DOMAIN: u32 = 10;
const LARGEST_WINDOW: i32 = 128 << 20;
const HOST: i32 = -1;
const NOWHERE: i32 = -2;

/// Attributes that [`Properties`](crate::Properties) lacks, by value. Sizes are an H100's. The others are 0.
const ATTRIBUTES: &[(i32, &[i32])] = &[
    // Concurrent copies and kernels, mapped, managed and registered memory, priorities, cooperative launches, pools.
    (1, &[15, 19, 31, 41, 78, 79, 80, 83, 89, 91, 95, 99, 113, 115]),
    (-1, &[131, 134]),
    (2, &[87]),
    (3, &[40]),
    (32, &[10, 51, 106]),
    (512, &[14, 30]),
    (1024, &[111]),
    (2046, &[54, 68]),
    (2048, &[29, 39, 43, 62, 65]),
    (5120, &[37]),
    (8192, &[47, 48]),
    (16_384, &[24, 25, 26, 58, 59, 60]),
    (32_768, &[27, 28, 42, 45, 46, 49, 52, 53, 55, 61, 63, 64, 66, 67, 73, 74, 77]),
    (48 << 10, &[8]),
    (65_000, &[71]),
    (65_536, &[9, 12, 23, 57, 82]),
    (131_072, &[21, 22, 56, 70]),
    (228 << 10, &[81]),
    (1_980_000, &[13]),
    (2_097_120, &[72]),
    (2_619_000, &[36]),
    (30 << 20, &[108]),
    (50 << 20, &[38]),
    (LARGEST_WINDOW, &[109]),
    (1 << 28, &[69]),
];

impl Inventory for Machine {
    fn attribute(&self, ordinal: usize, attribute: i32) -> Result<i32> {
        let device = self.devices[ordinal].properties();
        Ok(match attribute {
            1 => device.max_threads_per_block as i32,
            2..=4 => device.max_block[attribute as usize - 2] as i32,
            5..=7 => device.max_grid[attribute as usize - 5] as i32,
            11 => device.max_pitch as i32,
            16 => device.multiprocessors as i32,
            34 => ordinal as i32,
            75 => device.compute_capability.0 as i32,
            76 => device.compute_capability.1 as i32,
            97 => device.max_shared_bytes as i32,
            8..=LAST_ATTRIBUTE => ATTRIBUTES.iter().find(|(_, all)| all.contains(&attribute)).map_or(0, |it| it.0),
            _ => return Err(Refusal::invalid(format!("there is no attribute {attribute}")).in_call("attribute")),
        })
    }

    fn peer_attribute(&self, _: usize, _: usize, attribute: i32) -> Result<i32> {
        // Every link has the same rank, and full access: to memory, to arrays, and by all atomics.
        match attribute {
            1 | 5 => Ok(0),
            2..=4 => Ok(1),
            _ => Err(Error::new(Code::INVALID_VALUE, "peer_attribute")),
        }
    }

    fn identity(&self, ordinal: usize) -> Result<Identity> {
        let device = self.devices[ordinal].properties();
        let uuid = (u128::from_be_bytes(*b"cuferry cpu\0\0\0\0\0") + ordinal as u128).to_be_bytes();
        Ok(Identity { name: device.name.clone(), uuid, total_memory: device.total_memory })
    }

    fn current(&self) -> Option<usize> {
        None
    }

    fn flags(&self, ordinal: usize) -> Result<u32> {
        Ok(self.devices[ordinal].flags.load(Relaxed))
    }

    fn set_flags(&self, ordinal: usize, flags: u32) -> Result<()> {
        self.devices[ordinal].flags.store(flags, Relaxed);
        Ok(())
    }

    fn open_services(&self, ordinal: usize) -> Result<Box<dyn Services>> {
        let state = Mutex::new(State { cache_preference: 0, advice: Vec::new(), stream_attributes: HashMap::new() });
        Ok(Box::new(Served { device: self.devices[ordinal].clone(), devices: self.devices.clone(), state }))
    }

    // Whoever made something on the device frees it.
    unsafe fn reset(&self, ordinal: usize) -> Result<()> {
        self.shared.graphs.reset(ordinal);
        self.devices[ordinal].empty_pools();
        self.shared.space.peers.write().retain(|&(device, peer)| device != ordinal && peer != ordinal);
        self.shared.modules.reset(ordinal);
        *self.devices[ordinal].limits.lock() = Limits::new(self.shared.space.arena(ordinal));
        self.set_flags(ordinal, 0)
    }
}

pub(super) struct Served {
    pub device: Arc<Device>,
    /// All of the machine's, since one graph can use several.
    pub devices: Vec<Arc<Device>>,
    state: Mutex<State>,
}

struct State {
    cache_preference: i32,
    advice: Vec<Advice>,
    /// By stream and attribute.
    stream_attributes: HashMap<(u64, u32), AttributeValue>,
}

/// What was last said of a managed allocation. It is kept for the whole allocation, not page by page.
struct Advice {
    block: std::sync::Weak<super::space::Block>,
    read_mostly: bool,
    preferred: i32,
    prefetched: i32,
    accessed_by: Vec<i32>,
}

impl Served {
    fn with_advice(&self, address: usize, bytes: usize, with: impl FnOnce(&mut Advice) -> Outcome) -> Result<()> {
        self.device.call("advise", || {
            let block = (self.device.shared.space.block_at(address))
                .filter(|it| it.kind() == MemoryKind::Managed && bytes > 0 && it.resolve(address, bytes).is_some())
                .ok_or_else(|| Refusal::invalid(format!("{bytes} bytes at {address:#x} are not managed memory")))?;
            let (block, all) = (Arc::downgrade(&block), &mut self.state.lock().advice);
            let at = all.iter().position(|advice| advice.block.ptr_eq(&block)).unwrap_or_else(|| {
                all.retain(|advice| advice.block.strong_count() > 0);
                let accessed_by = Vec::new();
                all.push(Advice { block, read_mostly: false, preferred: NOWHERE, prefetched: NOWHERE, accessed_by });
                all.len() - 1
            });
            with(&mut all[at])
        })
    }

    fn attribute_key(&self, stream: RawStream, attribute: u32) -> Result<(u64, u32)> {
        self.admit(Restricted::Use(stream))?;
        match STREAM_ATTRIBUTES.contains(&attribute) {
            true => Ok((self.number_of(stream)?, attribute)),
            false => {
                Err(Refusal::invalid(format!("a stream has no attribute {attribute}")).in_call("stream_attribute"))
            }
        }
    }

    fn number_of(&self, stream: RawStream) -> Result<u64> {
        self.device
            .call("stream_id", || Ok(self.device.shared.scheduler.resolve(self.device.ordinal, stream)?.id as u64))
    }

    fn no_shared_events<T>(&self) -> Result<T> {
        let detail = "the CPU device shares memory between processes, but not events: synchronise, then signal by pipe";
        Err(Error::explained(Code::NOT_SUPPORTED, "export_event", detail))
    }
}

/// Whether a stream's attribute can have this value.
fn is_in_range(attribute: u32, &[first, bytes, ratio, on_miss, ..]: &AttributeValue) -> bool {
    const PERSISTING: u32 = 2;
    const DOMAINS: u8 = 4;
    match attribute {
        WINDOW => {
            let is_a_share = (0.0..=1.0).contains(&f32::from_bits(ratio as u32));
            bytes <= LARGEST_WINDOW as u64 && is_a_share && on_miss as u32 != PERSISTING
        }
        SYNCHRONIZATION_POLICY => (1..=4).contains(&(first as u32)),
        DOMAIN_MAP => first.to_le_bytes()[..2].iter().all(|&domain| domain < DOMAINS),
        DOMAIN => first as u32 <= 1,
        _ => true,
    }
}

fn number(residence: Residence) -> i32 {
    residence.map_or(HOST, |ordinal| ordinal as i32)
}

impl Services for Served {
    fn backend(&self) -> Arc<dyn Backend> {
        self.device.clone()
    }

    fn make_current(&self) -> Result<()> {
        Ok(())
    }

    fn always_blocks(&self, _: &[usize]) -> Result<bool> {
        Ok(self.device.flags.load(Relaxed) & CONTEXT_SYNC_MEMOPS != 0)
    }

    fn limit(&self, limit: i32) -> Result<usize> {
        self.device.call("limit", || self.device.limits.lock().get(limit))
    }

    fn set_limit(&self, limit: i32, value: usize) -> Result<()> {
        self.device.call("limit", || self.device.limits.lock().set(limit, value))
    }

    fn cache_preference(&self) -> Result<i32> {
        Ok(self.state.lock().cache_preference)
    }

    fn set_cache_preference(&self, preference: i32) -> Result<()> {
        let is_known = (0..=3).contains(&preference);
        let keep = || self.state.lock().cache_preference = preference;
        is_known.then(keep).ok_or(Error::new(Code::INVALID_VALUE, "set_cache_preference"))
    }

    fn set_peer_access(&self, peer: RawContext, allowed: bool) -> Result<()> {
        let shared = &self.device.shared;
        self.device.call("set_peer_access", || {
            let peer =
                shared.contexts.iter().position(|&it| it == peer.as_raw()).filter(|&it| it != self.device.ordinal);
            let peer = peer
                .ok_or_else(|| Refusal::new(PEER_ACCESS_UNSUPPORTED, "the peer is no other device of this machine"))?;
            let (peers, pair) = (&mut shared.space.peers.write(), (self.device.ordinal, peer));
            match allowed {
                true if !peers.insert(pair) => Err(Refusal::new(
                    PEER_ACCESS_ALREADY_ENABLED,
                    format!("access to device {peer} is already enabled"),
                )),
                false if !peers.remove(&pair) => {
                    Err(Refusal::new(PEER_ACCESS_NOT_ENABLED, format!("access to device {peer} is not enabled")))
                }
                _ => Ok(()),
            }
        })
    }

    unsafe fn register(&self, address: usize, bytes: usize, _flags: u32) -> Result<()> {
        self.admit(Restricted::Unsafe)?;
        // SAFETY: the caller keeps the memory mapped.
        unsafe { self.device.register(address, bytes) }
    }

    fn advise(&self, address: usize, bytes: usize, advice: i32, residence: Residence) -> Result<()> {
        self.with_advice(address, bytes, |kept| {
            match advice {
                1 | 2 => kept.read_mostly = advice == 1,
                3 => kept.preferred = number(residence),
                4 => kept.preferred = NOWHERE,
                5 | 6 => {
                    kept.accessed_by.retain(|&other| other != number(residence));
                    kept.accessed_by.extend((advice == 5).then_some(number(residence)));
                }
                _ => return Err(Refusal::invalid(format!("there is no advice {advice}"))),
            }
            Ok(())
        })
    }

    fn prefetch(&self, address: usize, bytes: usize, residence: Residence, stream: RawStream) -> Result<()> {
        self.with_advice(address, bytes, |kept| {
            kept.prefetched = number(residence);
            Ok(())
        })?;
        self.device.prefetch(address, bytes, residence.is_some(), stream)
    }

    fn range_attribute(&self, address: usize, bytes: usize, attribute: i32, answer: &mut [i32]) -> Result<()> {
        // A `CUmemLocationType`: none, the host, or a device.
        let type_of = |place| [NOWHERE, HOST].iter().position(|&it| it == place).map_or(1, |at| 2 * at as i32);
        self.with_advice(address, bytes, |kept| {
            match (attribute, answer) {
                (1, [value]) => *value = kept.read_mostly.into(),
                (2 | 6, [value]) => *value = kept.preferred,
                (4 | 8, [value]) => *value = kept.prefetched,
                (5, [value]) => *value = type_of(kept.preferred),
                (7, [value]) => *value = type_of(kept.prefetched),
                (3, all @ [_, ..]) => {
                    let places = kept.accessed_by.iter().copied().chain(std::iter::repeat(NOWHERE));
                    all.iter_mut().zip(places).for_each(|(value, place)| *value = place);
                }
                _ => return Err(Refusal::invalid(format!("there is no range attribute {attribute} of that size"))),
            }
            Ok(())
        })
    }

    fn attach(&self, address: usize, _flags: u32, stream: RawStream) -> Result<()> {
        self.admit(Restricted::Question(stream))?;
        self.admit(Restricted::Unsafe)?;
        self.device.prefetch(address, 1, true, stream)
    }

    fn export_memory(&self, address: usize) -> Result<SharedHandle> {
        self.device.call("export_memory", || match self.device.is_pooled(address) {
            true => Err(Refusal::invalid("memory from a pool cannot be shared: use cudaMalloc")),
            false => self.device.export(address),
        })
    }

    fn import_memory(&self, handle: &SharedHandle) -> Result<usize> {
        self.device.call("import_memory", || self.device.import(handle))
    }

    unsafe fn close_memory(&self, address: usize) -> Result<()> {
        // SAFETY: the caller is done with the memory.
        unsafe { self.device.free(address) }
    }

    fn create_shared_event(&self, sleeps: bool) -> Result<RawEvent> {
        self.device.create_event(false, sleeps)
    }

    fn export_event(&self, _: RawEvent) -> Result<SharedHandle> {
        self.no_shared_events()
    }

    fn import_event(&self, _: &SharedHandle) -> Result<RawEvent> {
        self.no_shared_events()
    }

    fn describe_stream(&self, stream: RawStream) -> Result<(u32, i32)> {
        Err(Refusal::dead_handle("stream", stream.as_raw()).in_call("describe_stream"))
    }

    fn stream_id(&self, stream: RawStream) -> Result<u64> {
        self.admit(Restricted::Question(stream)).and(self.number_of(stream))
    }

    fn stream_attribute(&self, stream: RawStream, attribute: u32) -> Result<AttributeValue> {
        // As on a GPU: no policy, and a domain of its own for remote work.
        let unset = match attribute {
            SYNCHRONIZATION_POLICY => u32::MAX.into(),
            DOMAIN_MAP => 0x100,
            _ => 0,
        };
        let key = self.attribute_key(stream, attribute)?;
        Ok(self.state.lock().stream_attributes.get(&key).copied().unwrap_or([unset, 0, 0, 0, 0, 0, 0, 0]))
    }

    fn set_stream_attribute(&self, stream: RawStream, attribute: u32, value: &AttributeValue) -> Result<()> {
        let key = self.attribute_key(stream, attribute)?;
        if !is_in_range(attribute, value) {
            let why = format!("the value is out of range for a stream's attribute {attribute}");
            return Err(Refusal::invalid(why).in_call("set_stream_attribute"));
        }
        self.state.lock().stream_attributes.insert(key, *value);
        Ok(())
    }

    fn copy_stream_attributes(&self, target: RawStream, source: RawStream) -> Result<()> {
        STREAM_ATTRIBUTES.into_iter().try_for_each(|attribute| {
            let (key, value) = (self.attribute_key(target, attribute)?, self.stream_attribute(source, attribute)?);
            self.state.lock().stream_attributes.insert(key, value);
            Ok(())
        })
    }

    fn reset_persisting_cache(&self) -> Result<()> {
        self.device.call("reset_persisting_cache", || Ok(()))
    }

    // No profiler can watch this device.
    fn set_profiling(&self, _: bool) -> Result<()> {
        self.device.call("set_profiling", || Ok(()))
    }

    fn enqueue_callback(&self, stream: RawStream, callback: Box<dyn FnOnce(u32) + Send>) -> Result<()> {
        self.device.enqueue_host(stream, Box::new(|| callback(0)))
    }

    fn create_mipmap(&self, shape: &ArrayShape, levels: u32) -> Result<Mipmap> {
        let mut made = Mipmap { handle: new_handle(), levels: Vec::new() };
        for level in mipmap_levels(shape).take(levels.max(1) as usize) {
            // SAFETY: nobody else has the levels so far.
            let array = self.device.create_array(&level).inspect_err(|_| _ = unsafe { self.destroy_mipmap(&made) })?;
            made.levels.push(array);
        }
        Ok(made)
    }

    unsafe fn destroy_mipmap(&self, mipmap: &Mipmap) -> Result<()> {
        // SAFETY: the caller's promise. Every level goes, even after a failure.
        mipmap.levels.iter().map(|&level| unsafe { self.device.destroy_array(level) }).fold(Ok(()), Result::and)
    }

    fn create_object(&self, resource: &Resource, sampler: Option<&Sampler>, view: Option<&View>) -> Result<u64> {
        let (shared, sampler) = (&self.device.shared, sampler.copied().unwrap_or_default());
        self.device.call("create_object", || {
            if view.is_some() && shared.space.is_exposed() {
                return Err(Refusal::new(Code::NOT_SUPPORTED, "kernels on the CPU device cannot read through a view"));
            }
            if matches!(resource, Resource::Mipmap { .. }) && shared.space.is_exposed() {
                let why = "kernels on the CPU device cannot choose a mipmap's level: make a texture of each level";
                return Err(Refusal::new(Code::NOT_SUPPORTED, why));
            }
            Ok(shared.textures.create(&shared.space, resource, &sampler, self.device.ordinal)? as u64)
        })
    }

    unsafe fn destroy_object(&self, object: u64, _: bool) -> Result<()> {
        self.device.shared.textures.destroy(object as usize).map_err(|why| why.in_call("destroy_object"))
    }
}
