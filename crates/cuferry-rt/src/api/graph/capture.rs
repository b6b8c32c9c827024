//! Capturing streams.

use super::{links, structure::check_lossless};
use crate::{
    abi::{In, Out},
    call::{Invocation, exports},
    codes,
    error::{Result, require},
    state::{
        captures, runtime,
        streams::{LiveStream, find},
    },
};
use cuferry_core::{
    Operation,
    hal::{
        Code,
        graphs::{CaptureInfo, EdgeData, Link, RawGraph, RawNode},
    },
};
use std::slice;

const LAST_MODE: u32 = 2;
/// The failures of `cudaStreamEndCapture` that still end the capture.
const ENDINGS: [Code; 3] = [Code::CAPTURE_INVALIDATED, Code::CAPTURE_UNJOINED, Code::CAPTURE_WRONG_THREAD];

exports! {
    cudaStreamBeginCapture | cudaStreamBeginCapture_ptsz(stream: usize, mode: u32) =
        |call| begin(call, stream, mode, None);
    cudaStreamBeginCaptureToGraph | cudaStreamBeginCaptureToGraph_ptsz(
        stream: usize, graph: RawGraph, after: In<RawNode>, data: In<EdgeData>, count: usize, mode: u32,
    ) = |call| begin(call, stream, mode, Some((graph, &links(after, data, count)?)));
    cudaStreamEndCapture | cudaStreamEndCapture_ptsz(stream: usize, out: Out<RawGraph>) = |call| {
        out.offer(RawGraph::default());
        let LiveStream { device, raw, .. } = find(call.stream(stream))?;
        let ended = device.services.end_capture(raw);
        if ended.as_ref().err().is_none_or(|error| ENDINGS.contains(&error.code)) {
            captures::note_end();
        }
        out.offer(ended?);
        Ok(())
    };
    cudaStreamIsCapturing | cudaStreamIsCapturing_ptsz(stream: usize, out: Out<u32>) = |call| {
        let LiveStream { device, raw, .. } = find(call.stream(stream))?;
        out.set(device.services.capture_status(raw)?)
    };
    cudaStreamGetCaptureInfo | cudaStreamGetCaptureInfo_ptsz(
        stream: usize, status: Out<u32>, id: Out<u64>, graph: Out<RawGraph>, nodes: Out<usize>,
        data: Out<usize>, count: Out<usize>,
    ) = |call| {
        let (status, LiveStream { device, raw, .. }) = (status.required()?, find(call.stream(stream))?);
        require!(data.is_null() || !nodes.is_null(), "the edges' data can be asked for only with the dependencies");
        let info = device.services.capture_info(raw)?;
        if info.status == CaptureInfo::ACTIVE {
            match (nodes.is_null(), data.is_null()) {
                (false, true) => check_lossless(last_data(&info))?,
                (_, false) => require!(info.last_data != 0 || info.count == 0, codes::NOT_SUPPORTED, "edges' data needs a driver for CUDA 12.3"),
                _ => {}
            }
            id.offer(info.id);
            graph.offer(info.graph);
            nodes.offer(info.last_nodes);
            data.offer(info.last_data);
            count.offer(info.count);
        }
        status.set(info.status)
    };
    cudaStreamUpdateCaptureDependencies | cudaStreamUpdateCaptureDependencies_ptsz(
        stream: usize, nodes: In<RawNode>, data: In<EdgeData>, count: usize, flags: u32,
    ) = |call| {
        let links = links(nodes, data, count)?;
        let LiveStream { device, raw, .. } = find(call.stream(stream))?;
        Ok(device.services.update_capture(raw, &links, flags)?)
    };
    cudaThreadExchangeStreamCaptureMode(mode: Out<u32>) = |_| {
        let new = mode.given().get("the mode")?;
        require!(new <= LAST_MODE, "{new} is no cudaStreamCaptureMode");
        mode.set(runtime::current()?.backend().exchange_capture_mode(Some(new)))
    };
}

fn last_data(info: &CaptureInfo) -> &[EdgeData] {
    match info.last_data {
        0 => &[],
        // SAFETY: the back end's list has this length, and lasts until the stream's next call.
        first => unsafe { slice::from_raw_parts(first as *const EdgeData, info.count) },
    }
}

fn begin(call: &Invocation, stream: usize, mode: u32, into: Option<(RawGraph, &[Link])>) -> Result<()> {
    let stream = find(call.stream(stream))?;
    captures::note_begin();
    // A capture that began in the middle of another thread's copy would take a part of it, so this waits for its turn.
    let begun = stream.submit(Operation::Brief, || stream.device.services.begin_capture(stream.raw, mode, into));
    Ok(begun.inspect_err(|_| captures::note_end())?)
}
