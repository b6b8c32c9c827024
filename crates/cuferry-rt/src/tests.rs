//! What takes two devices, which only this crate's own tests can have. The command's tests cover the rest.

use crate::{
    codes::{INVALID_HANDLE, INVALID_VALUE, SUCCESS},
    state::{held::Holding, runtime},
};
use parking_lot::Mutex;
use std::{sync::Arc, thread, time::Duration};

const DEFAULT_KIND: i32 = 4;

/// The tests share the devices, and some reset one.
static DEVICES: Mutex<()> = Mutex::new(());

unsafe extern "C" {
    safe fn cudaSetDevice(device: i32) -> u32;
    safe fn cudaGetDevice(device: &mut i32) -> u32;
    safe fn cudaDeviceReset() -> u32;
    safe fn cudaMalloc(address: &mut usize, bytes: usize) -> u32;
    safe fn cudaFree(address: usize) -> u32;
    safe fn cudaDeviceGetDefaultMemPool(pool: &mut usize, device: i32) -> u32;
    safe fn cudaMallocFromPoolAsync(address: &mut usize, bytes: usize, pool: usize, stream: usize) -> u32;
    safe fn cudaMallocAsync(address: &mut usize, bytes: usize, stream: usize) -> u32;
    safe fn cudaFreeAsync(address: usize, stream: usize) -> u32;
    safe fn cudaLaunchHostFunc(stream: usize, function: extern "C" fn(usize), data: usize) -> u32;
    safe fn cudaMemset(address: usize, value: i32, bytes: usize) -> u32;
    safe fn cudaMemset2D(address: usize, pitch: usize, value: i32, width: usize, height: usize) -> u32;
    safe fn cudaMemcpyPeer(to: usize, to_device: i32, from: usize, from_device: i32, bytes: usize) -> u32;
    safe fn cudaStreamCreate(stream: &mut usize) -> u32;
    safe fn cudaStreamGetDevice(stream: usize, device: &mut i32) -> u32;
    safe fn cudaStreamSynchronize(stream: usize) -> u32;
    fn cudaMemcpy(to: usize, from: usize, bytes: usize, kind: i32) -> u32;
    fn cudaMemcpy2D(
        to: usize,
        pitch: usize,
        from: usize,
        from_pitch: usize,
        width: usize,
        rows: usize,
        kind: i32,
    ) -> u32;
}

#[test]
fn memory_and_streams_work_from_the_other_device_until_theirs_is_reset() {
    const BYTES: usize = 1 << 20;
    let _alone = DEVICES.lock();
    let (mut buffers, mut stream, mut device) = ([0; 2], 0, -1);
    for (number, buffer) in (0..).zip(&mut buffers) {
        assert_eq!([cudaSetDevice(number), cudaMalloc(buffer, BYTES)], [SUCCESS; 2]);
    }
    assert_eq!(
        [cudaStreamCreate(&mut stream), cudaSetDevice(0), cudaStreamGetDevice(stream, &mut device)],
        [SUCCESS; 3]
    );
    assert_eq!(device, 1);

    let (sent, mut received) = ((0..BYTES).map(|at| (at % 251) as u8).collect::<Vec<_>>(), vec![0_u8; BYTES]);
    let ([near, far], back) = (buffers, received.as_mut_ptr() as usize);
    // SAFETY: both vectors have `BYTES`.
    let codes = unsafe {
        [
            cudaMemcpy(far, sent.as_ptr() as usize, BYTES, DEFAULT_KIND),
            cudaMemcpyPeer(near, 0, far, 1, BYTES),
            cudaMemset2D(far, 16, 0, 8, BYTES / 16),
            cudaMemcpy2D(far, 16, near + 4, 16, 4, BYTES / 16, DEFAULT_KIND),
            cudaMemcpy(back, far, BYTES, DEFAULT_KIND),
        ]
    };
    assert_eq!(codes, [SUCCESS; 5]);
    let wanted = |at: usize| [sent[(at + 4) % BYTES], 0, sent[at], sent[at]][at % 16 / 4];
    assert_eq!((0..BYTES).find(|&at| received[at] != wanted(at)), None);

    thread::spawn(move || {
        assert_eq!((cudaGetDevice(&mut device), device), (SUCCESS, 0));
        assert_eq!([cudaSetDevice(1), cudaDeviceReset()], [SUCCESS; 2]);
    })
    .join()
    .unwrap();
    assert_eq!(
        [cudaStreamSynchronize(stream), cudaFree(far), cudaFree(near)],
        [INVALID_HANDLE, INVALID_VALUE, SUCCESS]
    );
}

/// Queues a memset behind a pause in the default stream of `device`, and then chooses the other device.
fn fill_late(device: i32, address: usize, value: i32) {
    extern "C" fn pause(_: usize) {
        thread::sleep(Duration::from_millis(50));
    }
    let codes = [cudaSetDevice(device), cudaLaunchHostFunc(0, pause, 0), cudaMemset(address, value, 1)];
    assert_eq!((codes, cudaSetDevice(1 - device)), ([SUCCESS; 3], SUCCESS));
}

fn read(address: usize) -> u8 {
    let mut byte = 0;
    // SAFETY: the target has one byte.
    assert_eq!(unsafe { cudaMemcpy(&raw mut byte as usize, address, 1, DEFAULT_KIND) }, SUCCESS);
    byte
}

#[test]
fn a_synchronous_call_takes_its_turn_on_the_device_that_has_the_memory() {
    let (_alone, mut near, mut far) = (DEVICES.lock(), 0, 0);
    assert_eq!([cudaSetDevice(0), cudaMalloc(&mut near, 1), cudaSetDevice(1), cudaMalloc(&mut far, 1)], [SUCCESS; 4]);
    fill_late(1, far, 1);
    assert_eq!(read(far), 1);

    fill_late(1, far, 2);
    // SAFETY: both are device memory.
    assert_eq!((unsafe { cudaMemcpy(near, far, 1, DEFAULT_KIND) }, read(near)), (SUCCESS, 2));

    fill_late(1, far, 3);
    assert_eq!((cudaMemset(far, 4, 1), cudaSetDevice(1), read(far)), (SUCCESS, SUCCESS, 4));
}

#[test]
fn no_pool_keeps_part_of_another_device_past_its_reset() {
    let (_alone, mut pool, mut address) = (DEVICES.lock(), 0, 0);
    assert_eq!([cudaDeviceGetDefaultMemPool(&mut pool, 0), cudaSetDevice(1)], [SUCCESS; 2]);
    assert_eq!([cudaMallocFromPoolAsync(&mut address, 64, pool, 0), cudaFreeAsync(address, 0)], [SUCCESS; 2]);
    assert_eq!([cudaMallocFromPoolAsync(&mut address, 64, pool, 0), cudaFreeAsync(address, 0)], [SUCCESS; 2]);
    assert_eq!(cudaMallocFromPoolAsync(&mut address, 64, pool, 0), SUCCESS);
    let engine = Arc::downgrade(&runtime::current().unwrap().engine);
    assert_eq!((cudaDeviceReset(), engine.strong_count(), cudaFree(address)), (SUCCESS, 0, SUCCESS));
}

#[test]
fn memory_that_a_stream_keeps_reusing_waits_only_for_its_last_free() {
    let (_alone, mut address) = (DEVICES.lock(), 0);
    assert_eq!([cudaSetDevice(1), cudaMallocAsync(&mut address, 64, 0)], [SUCCESS; 2]);
    for _ in 0..100 {
        assert_eq!([cudaFreeAsync(address, 0), cudaMallocAsync(&mut address, 64, 0)], [SUCCESS; 2]);
    }
    let fences = match &runtime::get().unwrap().held.lock()[&address].how {
        Holding::Allocated(allocation) => allocation.uses().pending().len(),
        _ => unreachable!("the cache made it"),
    };
    assert!(fences <= 1, "{fences} fences");
    assert_eq!(cudaFreeAsync(address, 0), SUCCESS);
}

#[test]
fn the_caches_give_way_to_what_the_driver_needs_for_itself() {
    let (_alone, device, mut address) = (DEVICES.lock(), runtime::current().unwrap(), 0);
    let backend = device.backend();
    assert_eq!([cudaMalloc(&mut address, 64 << 20), cudaFree(address)], [SUCCESS; 2]);
    let wanted = backend.memory_info().unwrap().0 + (32 << 20);
    assert!(backend.allocate(wanted).is_err());
    let block = device.with_room(|| backend.allocate(wanted)).unwrap();
    // SAFETY: nothing has used it.
    unsafe { backend.free(block) }.unwrap();
}
