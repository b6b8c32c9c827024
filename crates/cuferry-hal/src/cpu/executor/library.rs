//! A module's shared object, loaded from memory. Each copy that is loaded has its own variables.

use super::{abi, faults, processor};
use crate::{
    Code, FunctionInfo,
    cpu::{Outcome, Refusal, mapping::memory_file, observer},
};
use libloading::os::unix::{self, RTLD_LAZY, RTLD_LOCAL, RTLD_NOW};
use std::{
    ffi::{CStr, c_char},
    fs::{self, File},
    io::Write,
    mem,
    ops::Range,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    slice,
    sync::{Arc, atomic::AtomicBool},
};

pub struct Library {
    table: &'static abi::ModuleTable,
    /// Where its `__constant__` variables are.
    pub(super) constants: Vec<abi::Range>,
    _object: unix::Library,
    /// After the object, so that it is dropped after it.
    _file: ObjectFile,
}

// SAFETY: the table is constant, and is not used after the object is closed.
unsafe impl Send for Library {}
// SAFETY: as above.
unsafe impl Sync for Library {}

/// The loader knows an object by its path, so the descriptor in that path may not be reused while it is loaded.
struct ObjectFile {
    file: Option<File>,
    path: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum VariableKind {
    Device,
    Constant,
    /// The module has only a pointer to it.
    Managed,
}

pub struct Variable {
    pub symbol: String,
    pub name: String,
    pub address: usize,
    pub bytes: usize,
    pub kind: VariableKind,
}

pub struct Kernel {
    /// As the source has it.
    pub name: String,
    pub max_threads: u32,
    pub static_shared_bytes: usize,
    pub(super) entry: usize,
    pub(super) enter: abi::Enter,
    pub(super) parameters: Vec<abi::Parameter>,
    /// Whether its threads have been seen to wait for each other, so that it is no use to start them in a loop.
    pub(super) synchronizes: AtomicBool,
    /// Their ranges are offsets.
    shared: Vec<observer::Variable>,
    pub library: Arc<Library>,
}

impl Library {
    /// # Safety
    /// The code must be a module that cuferry-cc linked.
    pub unsafe fn load(code: &[u8]) -> Outcome<Self> {
        let refuse = |error: &dyn std::error::Error| {
            Refusal::new(Code::INVALID_IMAGE, format!("cannot load kernels that `cuferry cc` built: {error}"))
        };
        let file = ObjectFile::new(code).map_err(|error| refuse(&error))?;
        // SAFETY: the caller's promise. Every version of the table starts with its number.
        let (object, table) = unsafe {
            let object =
                unix::Library::open(Some(&file.path), RTLD_NOW | RTLD_LOCAL).map_err(|error| refuse(&error))?;
            let table = *object.get::<*const abi::ModuleTable>(b"cuferry_module\0").map_err(|error| refuse(&error))?;
            if table.cast::<usize>().read() != abi::VERSION {
                return Err(Refusal::new(
                    Code::INVALID_IMAGE,
                    "another version of cuferry built these kernels: rebuild them",
                ));
            }
            (object, &*table)
        };
        if !processor::can_run(table.needs_avx2 != 0) {
            let detail = "these kernels use instructions that this processor lacks: rebuild them on this machine";
            return Err(Refusal::new(Code::INVALID_IMAGE, detail));
        }
        faults::install_handlers();
        if table.is_checked != 0 {
            observer::note_checked_module();
        }
        let mut this = Self { table, constants: Vec::new(), _object: object, _file: file };
        let constants = this.variables().into_iter().filter(|it| it.kind == VariableKind::Constant);
        this.constants = constants.map(|it| abi::Range { start: it.address, length: it.bytes }).collect();
        Ok(this)
    }

    /// Whether its kernels tell of their accesses.
    pub fn is_checked(&self) -> bool {
        self.table.is_checked != 0
    }

    /// Its code, constants and variables.
    pub fn addresses(&self) -> Range<usize> {
        self.table.image[0]..self.table.image[1]
    }

    /// All shared memory and its padding, on the OS thread whose storage starts at `base`.
    pub(super) fn shared_area(&self, base: usize) -> Range<usize> {
        base + self.table.shared_offsets[0]..base + self.table.shared_offsets[1]
    }

    pub fn kernel(self: &Arc<Self>, symbol: &str) -> Option<Kernel> {
        // SAFETY: the table and all that it leads to are the loaded object's constants.
        unsafe {
            let is_it = |row: &&abi::KernelRow| CStr::from_ptr(row.symbol).to_bytes() == symbol.as_bytes();
            let row = rows(&self.table.kernels).iter().find(is_it)?;
            let entry = &*row.entry;
            let shared = |it: &abi::SharedRow| observer::Variable {
                name: Some(text(it.name)),
                range: it.offset..it.offset + it.bytes,
            };
            Some(Kernel {
                name: text(row.name),
                max_threads: entry.max_threads,
                static_shared_bytes: row.static_shared_bytes,
                entry: entry.run,
                enter: self.table.enter,
                parameters: slice::from_raw_parts(entry.parameters, entry.parameter_count as usize).to_vec(),
                synchronizes: AtomicBool::new(false),
                shared: rows(&row.shared).iter().map(shared).collect(),
                library: self.clone(),
            })
        }
    }

    pub fn variables(&self) -> Vec<Variable> {
        let kinds = [VariableKind::Device, VariableKind::Constant, VariableKind::Managed];
        // SAFETY: as above.
        unsafe {
            let variable = |row: &abi::VariableRow| {
                let (address, kind) = (row.address as usize, *kinds.get(row.kind)?);
                Some(Variable { symbol: text(row.symbol), name: text(row.name), address, bytes: row.bytes, kind })
            };
            rows(&self.table.variables).iter().filter_map(variable).collect()
        }
    }
}

impl Kernel {
    pub fn info(&self) -> FunctionInfo {
        FunctionInfo {
            max_threads_per_block: self.max_threads,
            static_shared_bytes: self.static_shared_bytes,
            parameter_sizes: Some(self.parameters.iter().map(|it| it.bytes as usize).collect()),
        }
    }

    /// Readies this OS thread to run the module's code, and returns the base of its thread-local storage.
    pub(super) fn attach(&self) -> Outcome<usize> {
        // SAFETY: the library is loaded, and the function only looks up its storage.
        let base = unsafe { (self.library.table.find_thread_locals)() };
        let refuse = |error| Refusal::new(Code::LAUNCH_FAILED, format!("this system cannot run kernels: {error}"));
        processor::reset_floating_point();
        processor::set_segment(base).map(|()| base).map_err(refuse)
    }

    /// For an observer: the headers' own variables, the area of shared memory, and the variables in that.
    pub(super) fn thread_locals(
        &self,
        base: usize,
        dynamic_bytes: usize,
    ) -> (Range<usize>, Range<usize>, Vec<observer::Variable>) {
        let area = self.library.shared_area(base);
        let names = self.shared.iter().map(|it| it.name.clone()).chain([None]);
        let variables =
            self.shared_memory(base, dynamic_bytes).zip(names).map(|(range, name)| observer::Variable { name, range });
        (base..area.start, area, variables.collect())
    }

    /// Where its shared memory is, on the OS thread whose storage starts at `base`.
    pub(super) fn shared_memory(&self, base: usize, dynamic_bytes: usize) -> impl Iterator<Item = Range<usize>> {
        let table = self.library.table;
        let dynamic = base + table.dynamic_offset;
        let variables = self.shared.iter().map(move |it| base + it.range.start..base + it.range.end);
        variables.chain(std::iter::once(dynamic..dynamic + dynamic_bytes.min(table.dynamic_bytes)))
    }
}

impl ObjectFile {
    fn new(code: &[u8]) -> std::io::Result<Self> {
        let mut file = memory_file(c"cuferry kernels")?;
        file.write_all(code)?;
        // A debugger opens the same path, and to it `/proc/self` would mean itself.
        let path = Path::new("/proc").join(fs::read_link("/proc/self")?).join(format!("fd/{}", file.as_raw_fd()));
        Ok(Self { file: Some(file), path })
    }
}

impl Drop for ObjectFile {
    fn drop(&mut self) {
        // The loader keeps an object whose thread-local variables have destructors to run.
        // SAFETY: with `RTLD_NOLOAD`, no code runs.
        if unsafe { unix::Library::open(Some(&self.path), RTLD_LAZY | libc::RTLD_NOLOAD) }.is_ok() {
            mem::forget(self.file.take());
        }
    }
}

/// # Safety
/// The list must be part of a loaded table.
unsafe fn rows<T>(list: &abi::List<T>) -> &[T] {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts(list.first, list.len) }
}

/// # Safety
/// The string must be part of a loaded table.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}
