//! Executable graphs, and the memory that their launches allocate.

use super::{ask, watched};
use crate::{
    abi::{In, Out},
    call::{Invocation, exports},
    error::Result,
    state::{
        device::{Device, SITE},
        runtime, streams,
    },
};
use cuferry_core::{
    Operation,
    calls::{Api, GraphCall},
    hal::graphs::{InstantiationReport, RawExecutable, RawGraph, RawNode, Restricted, UpdateReport},
};
use std::{
    cell::Cell,
    sync::{Arc, LazyLock},
};

/// What a fault's explanation calls a launch.
static NAME: LazyLock<Arc<str>> = LazyLock::new(|| "a graph".into());

const UPLOAD: u64 = 2;

/// `cudaGraphInstantiateParams`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Instantiation {
    flags: u64,
    stream: usize,
    report: InstantiationReport,
}

exports! {
    cudaGraphInstantiate | cudaGraphInstantiateWithFlags(
        out: Out<RawExecutable>, graph: RawGraph, flags: u64,
    ) = |call| {
        out.required()?.set(instantiate(call, graph, flags, None)?)
    };
    cudaGraphInstantiateWithParams | cudaGraphInstantiateWithParams_ptsz(
        out: Out<RawExecutable>, graph: RawGraph, given: Out<Instantiation>,
    ) = |call| {
        let asked = given.given().get("the parameters")?;
        let report = Cell::new(InstantiationReport::default());
        let made = out.required().and_then(|out| out.set(instantiate_and_upload(call, graph, asked, &report)?));
        let InstantiationReport { node, result } = report.get();
        let report = InstantiationReport { node, result: result.max(made.is_err().into()) };
        given.set(Instantiation { report, ..asked }).and(made)
    };
    cudaGraphExecGetFlags(executable: RawExecutable, out: Out<u64>) =
        |_| out.set(ask(|it| it.executable_flags(executable))?);
    cudaGraphExecDestroy(executable: RawExecutable) = |call| destroy(call, executable);
    cudaGraphUpload | cudaGraphUpload_ptsz(executable: RawExecutable, stream: usize) =
        |call| upload(call, executable, stream);
    cudaGraphLaunch | cudaGraphLaunch_ptsz(executable: RawExecutable, stream: usize) =
        |call| launch(call, executable, stream);
    cudaGraphExecUpdate(executable: RawExecutable, graph: RawGraph, out: Out<UpdateReport>) = |call| {
        let (out, mut report) = (out.required()?, UpdateReport::default());
        let updated = ask(|it| it.update(executable, graph, &mut report));
        out.set(report).and(updated).map(|()| watched::note_nodes(call, executable, graph))
    };
    cudaGraphNodeGetEnabled(executable: RawExecutable, node: RawNode, out: Out<u32>) = |_| {
        out.set(ask(|it| it.is_enabled(executable, node))?.into())
    };
    cudaGraphNodeSetEnabled(executable: RawExecutable, node: RawNode, enabled: u32) = |call| {
        let enabled = enabled != 0;
        ask(|it| it.set_enabled(executable, node, enabled))?;
        watched::tell(call, GraphCall::Enable { executable: executable.as_raw(), node: node.as_raw(), enabled });
        Ok(())
    };

    cudaDeviceGetGraphMemAttribute(device: i32, attribute: i32, out: Out<u64>) = |_| {
        out.set(numbered(device)?.services.graph_memory_attribute(attribute)?)
    };
    cudaDeviceSetGraphMemAttribute(device: i32, attribute: i32, value: In<u64>) = |_| {
        Ok(numbered(device)?.services.set_graph_memory_attribute(attribute, value.get("the value")?)?)
    };
    cudaDeviceGraphMemTrim(device: i32) = |_| Ok(numbered(device)?.services.trim_graph_memory()?);
}

fn numbered(number: i32) -> Result<Arc<Device>> {
    runtime::ready().and_then(|runtime| runtime.device(runtime.ordinal(number)?))
}

fn instantiate(
    call: &Invocation,
    graph: RawGraph,
    flags: u64,
    report: Option<&Cell<InstantiationReport>>,
) -> Result<RawExecutable> {
    let device = runtime::current()?;
    let executable = device.with_room(|| {
        let mut found = InstantiationReport::default();
        let made = device.services.instantiate(graph, flags, report.and(Some(&mut found)));
        report.inspect(|report| report.set(found));
        made
    })?;
    watched::note_nodes(call, executable, graph);
    Ok(executable)
}

fn instantiate_and_upload(
    call: &Invocation,
    graph: RawGraph,
    asked: Instantiation,
    report: &Cell<InstantiationReport>,
) -> Result<RawExecutable> {
    let executable = instantiate(call, graph, asked.flags & !UPLOAD, Some(report))?;
    if asked.flags & UPLOAD != 0 {
        upload(call, executable, asked.stream).inspect_err(|_| _ = destroy(call, executable))?;
    }
    Ok(executable)
}

fn destroy(call: &Invocation, executable: RawExecutable) -> Result<()> {
    runtime::current()?.admit(Restricted::Unsafe)?;
    // Told first, since another thread may be given the same handle as soon as it is destroyed.
    watched::tell(call, GraphCall::Destroy(executable.as_raw()));
    // SAFETY: the program is done with the handle.
    ask(|it| unsafe { it.destroy_executable(executable) })
}

fn upload(call: &Invocation, executable: RawExecutable, stream: usize) -> Result<()> {
    let stream = streams::find(call.stream(stream))?;
    let upload = || stream.device.services.upload(executable, stream.raw);
    Ok(stream.submit(Operation::Wait, || stream.device.with_room(upload))?)
}

fn launch(call: &Invocation, executable: RawExecutable, stream: usize) -> Result<()> {
    let handle = call.stream(stream);
    let stream = streams::find(handle)?;
    call.watch(
        || Api::Graph(GraphCall::Launch { executable: executable.as_raw(), stream: handle }),
        || {
            let (device, raw) = (&stream.device, stream.raw);
            let queue = || device.with_room(|| device.services.launch_graph(executable, raw));
            stream.submit(Operation::Launch, queue).map_err(|error| device.failed(error))?;
            device.engine.activity().name_launch(raw, &NAME, SITE);
            Ok(())
        },
    )
}
