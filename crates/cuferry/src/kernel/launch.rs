//! Checking a launch, and queueing it.

use super::{
    Arguments, Grid, Kernel, Passed,
    argument::{Encoded, Form, Value},
    module::Variable,
    twin::Erased,
};
use crate::{Error, ErrorKind, Result, Stream};
use cuferry_core::{
    Call, Engine, Operation, Place, StreamId,
    hal::{Backend, LaunchShape, RawFunction, RawStream},
    layout::Footprint,
    observer::{Observed, Site},
    order::{Access, Mode, Pace},
};
use std::{collections::BTreeMap, ffi::c_void, mem::ManuallyDrop, sync::Arc, thread};

impl Stream {
    /// Queues a kernel, with a tuple of [`Argument`](crate::Argument)s. It follows earlier work on their bytes, and
    /// later work follows it: `&` says that it reads, and `&mut` that it may write.
    ///
    /// The grid is checked, and so are the number and sizes of the arguments where the driver can tell (CUDA 12.4).
    ///
    /// # Safety
    /// The kernel must have parameters of these types and be free of races. It may touch only the arguments'
    /// elements and its module's variables, and write only those that are writable. No other thread may be using a
    /// variable of the module during this call.
    #[track_caller]
    pub unsafe fn launch(&self, kernel: &Kernel, grid: Grid, arguments: impl Arguments) -> Result<()> {
        // SAFETY: the caller's promise.
        let queued = unsafe { self.launch_passed(kernel, &grid, arguments.pass_all(), Site::caller()) };
        queued.map_err(|error| error.during(format_args!("cannot launch `{}` on {}", kernel.name, self.device())))
    }

    /// # Safety
    /// As for [`launch`](Self::launch).
    unsafe fn launch_passed(&self, kernel: &Kernel, grid: &Grid, passed: Vec<Passed<'_>>, site: Site) -> Result<()> {
        let module = &*kernel.module.0;
        if module.device != *self.device() {
            return Err(Error::invalid(format!("it was loaded on another device, {}", module.device)));
        }
        let shape = grid.check(self.device().properties(), &kernel.info)?;
        for (number, argument) in (1..).zip(&passed) {
            self.check_reach(argument).map_err(|error| error.during(format_args!("argument {number}")))?;
        }

        let variables = module.variables.read();
        let launch = Access { uses: &module.launches, footprint: Footprint::flat(0..1), mode: Mode::Read };
        let implied = variables.values().map(|variable| variable.access()).chain([launch]);
        let accesses: Vec<_> = passed.iter().filter_map(Passed::access).chain(implied).collect();
        let body = match kernel.function {
            Some(function) => Body::Code(function, shape, encode(kernel, &passed)?),
            None => twin_body(kernel, passed, &variables)?,
        };
        let (name, is_twin) = (kernel.name.clone(), matches!(body, Body::Twin(..)));
        let work = move |engine: &Engine, Call { stream, site, .. }| {
            let _submission = engine.activity().submit(StreamId::new(stream, false), Operation::Launch);
            // SAFETY: the caller vouches for the kernel, and the accesses order and keep its memory and its module.
            unsafe { body.queue(&**engine.backend(), stream) }.map_err(|error| engine.failed(error.into(), site))?;
            engine.activity().name_launch(stream, &name, site);
            engine.tell(site, || Observed::Launched { name: &name, stream, is_twin });
            Ok(())
        };
        self.submit(&accesses, Pace::Quick, site, work).map(drop)
    }

    fn check_reach(&self, argument: &Passed<'_>) -> Result<()> {
        let Some(storage) = argument.storage else { return Ok(()) };
        let is_elsewhere = match &argument.value.form {
            Form::Memory { geometry, is_strided: false, .. } if !geometry.has_contiguous_rows() => {
                return Err(Error::invalid("its rows have gaps, so a pointer is not enough; wrap it in `Strided`"));
            }
            Form::Memory { .. } => matches!(storage.place(self.device())?, Place::Peer(_)),
            _ => storage.device != *self.device(),
        };
        if is_elsewhere { Err(Error::invalid(format!("it is {storage}; copy it here first"))) } else { Ok(()) }
    }
}

/// What goes into the stream.
enum Body {
    Code(RawFunction, LaunchShape, Vec<Encoded>),
    Twin(Arc<Erased>, Vec<Value>),
}

impl Body {
    /// # Safety
    /// The kernel must be sound with its arguments, which nothing else may use in conflict until it has run.
    unsafe fn queue(self, backend: &dyn Backend, stream: RawStream) -> cuferry_core::hal::Result<()> {
        match self {
            Self::Code(function, shape, mut values) => {
                let pointers: Vec<*mut c_void> = values.iter_mut().map(|value| value.as_mut_ptr().cast()).collect();
                // SAFETY: the caller's promise.
                unsafe { backend.launch(function, &shape, &[], pointers.as_ptr(), stream) }
            }
            Self::Twin(twin, values) => {
                let twin = QueuedTwin(Some(twin));
                // SAFETY: `twin_body` checked the values, and the caller vouches for their memory.
                backend.launch_host(
                    Box::new(move |it| twin.iter().try_for_each(|twin| unsafe { twin.call(&values, it) })),
                    stream,
                )
            }
        }
    }
}

/// A twin queued in a stream. It may own buffers and devices whose drops wait for that stream, so the last handle to it
/// is dropped on another thread, to avoid deadlock.
struct QueuedTwin(Option<Arc<Erased>>);

impl QueuedTwin {
    fn iter(&self) -> impl Iterator<Item = &Erased> {
        self.0.as_deref().into_iter()
    }
}

impl Drop for QueuedTwin {
    fn drop(&mut self) {
        if let Some(last) = self.0.take().and_then(Arc::into_inner).map(ManuallyDrop::new) {
            // If no thread can be started, the twin is leaked.
            _ = thread::Builder::new().spawn(move || drop(ManuallyDrop::into_inner(last)));
        }
    }
}

fn encode(kernel: &Kernel, passed: &[Passed<'_>]) -> Result<Vec<Encoded>> {
    let values: Vec<Encoded> = passed.iter().map(|argument| argument.value.encode()).collect();
    let Some(sizes) = &kernel.info.parameter_sizes else { return Ok(values) };
    if sizes.len() != values.len() {
        return Err(Error::invalid(format!("it has {} parameters, and got {}", sizes.len(), values.len())));
    }
    let Some(at) = (0..sizes.len()).find(|&at| sizes[at] != values[at].len()) else { return Ok(values) };
    let (number, wanted, given, what) = (at + 1, sizes[at], values[at].len(), passed[at].value.describe());
    Err(Error::invalid(format!("parameter {number} has {wanted} bytes, and its argument, {what}, has {given}")))
}

fn twin_body(kernel: &Kernel, passed: Vec<Passed<'_>>, variables: &BTreeMap<String, Arc<Variable>>) -> Result<Body> {
    let twin = kernel.module.0.twins.get(&*kernel.name).ok_or_else(|| {
        let why = match &kernel.module.0.build_error {
            Some(error) => {
                format!("it has no `Program::twin`, and its source does not build for the CPU device:\n{error}")
            }
            None => "the CPU device cannot run GPU code; give the kernel a `Program::twin`".into(),
        };
        Error::new(ErrorKind::Unsupported, why)
    })?;
    let mut values: Vec<Value> = passed.into_iter().map(|argument| argument.value).collect();
    for name in &twin.variables {
        let variable = variables.get(name);
        let variable =
            variable.ok_or_else(|| Error::invalid(format!("its twin uses {name:?}, which is undeclared")))?;
        // A twin gets references, which may not alias as a kernel's pointers can.
        if values.iter().any(|value| variable.conflicts_with(value)) {
            return Err(Error::invalid(format!("its twin would get the variable {name:?} twice")));
        }
        values.push(variable.value());
    }
    twin.closure.check(&values).map_err(Error::invalid)?;
    Ok(Body::Twin(twin.closure.clone(), values))
}

impl Variable {
    fn access(&self) -> Access<'_> {
        let mode = if self.declared.is_constant { Mode::Read } else { Mode::Update };
        Access { uses: self.uses(), footprint: self.geometry.footprint(), mode }
    }

    fn value(&self) -> Value {
        let form =
            Form::Memory { geometry: self.geometry.clone(), writes: !self.declared.is_constant, is_strided: false };
        Value { element: self.declared.element, form }
    }

    fn conflicts_with(&self, value: &Value) -> bool {
        let Form::Memory { geometry, writes, .. } = &value.form else { return false };
        (*writes || !self.declared.is_constant) && geometry.footprint().overlaps(&self.geometry.footprint())
    }
}
