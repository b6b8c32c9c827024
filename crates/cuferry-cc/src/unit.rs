//! Takes one file through all the steps.

use crate::{
    Compiler, Error, OWN_ARCHITECTURE, Optimization, Options, Pass, Result,
    assembly::quote,
    compiler, hooks,
    link::{self, DeviceUnit},
    registration,
    rewrite::{self, Rewritten, Target},
};
use std::{
    ffi::OsString,
    fs,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    os::unix::ffi::OsStrExt,
    panic,
    path::{self, Path},
    process::Command,
    thread,
};

/// The section in which an object file carries relocatable device code.
pub const RELOCATABLE_SECTION: &str = ".cuferry_relocatable";

/// Parts of NVIDIA's toolkit that have no counterpart here, by a part of their headers' paths.
const UNSUPPORTED_HEADERS: [(&str, &str); 15] = [
    ("/thrust/", "Thrust"),
    ("/cub/", "CUB"),
    ("/cuda/std/", "libcu++"),
    ("/cuda/atomic", "libcu++"),
    ("/cuda/barrier", "libcu++"),
    ("/cuda/pipeline", "libcu++"),
    ("/cuda/functional", "libcu++"),
    ("/mma.h", "tensor cores"),
    ("/cublas", "cuBLAS"),
    ("/cufft", "cuFFT"),
    ("/curand", "cuRAND"),
    ("/cusparse", "cuSPARSE"),
    ("/cusolver", "cuSOLVER"),
    ("/cudnn", "cuDNN"),
    ("/nccl.h", "NCCL"),
];

/// A CUDA file, preprocessed for both passes.
pub struct Source<'a> {
    compiler: &'a Compiler,
    options: &'a Options,
    host: Vec<u8>,
    device: Vec<u8>,
    /// What the compiler has printed so far.
    pub warnings: String,
}

impl<'a> Source<'a> {
    /// `dependency_flags`, such as `-MD`, go to the host pass.
    pub fn read(
        compiler: &'a Compiler,
        options: &'a Options,
        path: &Path,
        dependency_flags: &[OsString],
    ) -> Result<Self> {
        let ((host, warnings), (device, _)) = both(
            || preprocess(compiler, options, path, Pass::Host, dependency_flags),
            || preprocess(compiler, options, path, Pass::Device, &[]),
        )?;
        Ok(Self { compiler, options, host, device, warnings })
    }

    /// Changes whenever the file, a header, the compiler or an option does.
    pub fn fingerprint(&self) -> u64 {
        hash((&self.host, &self.device, &self.compiler.version, format!("{:?}", self.options)))
    }

    /// Writes the object file. Coverage files are named after `stem`.
    pub fn compile(&mut self, object: &Path, stem: &Path) -> Result<()> {
        let (Self { compiler, options, .. }, scratch, stem) = (&*self, tempfile::tempdir()?, path::absolute(stem)?);
        let id = options.is_relocatable.then(|| format!("{:016x}", hash((self.fingerprint(), &stem))));
        let (scratch, module) = (scratch.path(), scratch.path().join("module.so"));
        let ((host, rewritten, warnings), (device, link_warnings)) = both(
            || translate(compiler, options, &self.host, Target::Host, scratch, &stem),
            || {
                let unit = DeviceUnit {
                    id: id.clone(),
                    ..translate_device(compiler, options, &self.device, true, scratch, &stem)?
                };
                if id.is_none() {
                    let warnings = link::link(compiler, &[unit], &module)?;
                    return Ok((registration::embed(&module, ".Lcuferry_module:\n"), warnings));
                }
                fs::write(&module, unit.encode())?;
                let path = quote(module.as_os_str().as_bytes());
                // The flag `e` keeps it out of the program.
                Ok((format!("\t.section {RELOCATABLE_SECTION},\"e\"\n\t.incbin {path}\n"), String::new()))
            },
        )?;
        let host = if options.is_checked { hooks::for_host(&host) } else { host };
        let label = id.as_deref().map_or(".Lcuferry_module".into(), registration::linked_module);
        let text = match registration::register(&host, &rewritten.variable_templates, id.as_deref(), &label) {
            Some(registered) => registered + &device,
            // Other files' kernels may call its device functions.
            None if id.is_some() => host + &device,
            None => host,
        };
        assemble(compiler, &text, scratch, object)?;
        let is_quiet = options.host_flags.iter().any(|flag| flag == "-w");
        self.warnings.extend([warnings, if is_quiet { String::new() } else { link_warnings }]);
        Ok(())
    }
}

/// Finishes the `command` that compiles a C or C++ file, with hooks for the checker. Returns the warnings.
pub fn compile_checked(compiler: &Compiler, command: &mut Command, object: &Path) -> Result<String> {
    let (assembly, warnings) =
        compiler.run(command.args(compiler.check_flags()).args(["-fno-lto", "-S", "-o", "-"]))?;
    assemble(compiler, &hooks::for_host(&String::from_utf8_lossy(&assembly)), tempfile::tempdir()?.path(), object)?;
    Ok(warnings)
}

/// Links the contents of some [`RELOCATABLE_SECTION`]s into a module, and writes an object file that holds it.
/// Returns the warnings.
pub fn link_relocatable(compiler: &Compiler, sections: &[Vec<u8>], object: &Path) -> Result<String> {
    let mut units = Vec::<DeviceUnit>::new();
    for text in sections.iter().flat_map(|section| section.split(|&byte| byte == 0)).filter(|text| !text.is_empty()) {
        let unit = DeviceUnit::decode(&String::from_utf8_lossy(text));
        let unit =
            unit.ok_or_else(|| Error::new("another version of cuferry compiled one of the objects: rebuild them"))?;
        // An archive may be named twice.
        units.extend(units.iter().all(|other| other.id != unit.id).then_some(unit));
    }
    let scratch = tempfile::tempdir()?;
    let mut text = "\t.section .note.GNU-stack,\"\",@progbits\n".to_owned();
    let mut warnings = String::new();
    if !units.is_empty() {
        let module = scratch.path().join("module.so");
        warnings = link::link(compiler, &units, &module)?;
        let labels = units.iter().flat_map(|unit| &unit.id).map(|id| registration::linked_module(id));
        text += &registration::embed(
            &module,
            &labels.map(|it| format!("\t.weak {it}\n\t.hidden {it}\n{it}:\n")).collect::<String>(),
        );
    }
    assemble(compiler, &text, scratch.path(), object).map(|()| warnings)
}

/// Builds device code that has no host side, and returns the module. Of `flags`, which are NVRTC's, those count
/// that change what the source means.
pub fn compile_module(source: &str, flags: &[String]) -> Result<Vec<u8>> {
    let (compiler, scratch) = (Compiler::new(None)?, tempfile::tempdir()?);
    let scratch = scratch.path();
    let mut options = Options::new(scratch.join("include"));
    for (name, contents) in cuferry_headers::toolkit() {
        let path = options.headers.join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, contents)?;
    }
    options.architecture = OWN_ARCHITECTURE;
    flags.iter().for_each(|flag| options.apply_nvrtc_flag(flag));
    let (path, module) = (scratch.join("program.cu"), scratch.join("module.so"));
    fs::write(&path, format!("#line 1 \"program.cu\"\n{}", source.trim_start_matches('\u{feff}')))?;
    let (device, _) = preprocess(&compiler, &options, &path, Pass::Device, &[])?;
    link::link(&compiler, &[translate_device(&compiler, &options, &device, false, scratch, &path)?], &module)?;
    Ok(fs::read(module)?)
}

/// Runs the passes side by side. A mistake in the source would be reported by both, so the host's error comes first.
fn both<H, D: Send>(host: impl FnOnce() -> Result<H>, device: impl FnOnce() -> Result<D> + Send) -> Result<(H, D)> {
    thread::scope(|scope| {
        let device = thread::Builder::new().spawn_scoped(scope, device)?;
        let (host, device) = (host(), device.join().unwrap_or_else(|payload| panic::resume_unwind(payload)));
        Ok((host?, device?))
    })
}

fn preprocess(
    compiler: &Compiler,
    options: &Options,
    path: &Path,
    pass: Pass,
    more: &[OsString],
) -> Result<(Vec<u8>, String)> {
    let refusal = |header: &str| {
        let (_, name) = UNSUPPORTED_HEADERS.iter().find(|(part, _)| header.contains(part))?;
        Some(format!("cuferry cc does not support {name}"))
    };
    let output = compiler.run(compiler.preprocessor(path, pass, options).args(more)).map_err(|error| {
        let missing = error.log.split_once("fatal error:").and_then(|(_, rest)| rest.lines().next()).unwrap_or("");
        let why = missing.split([' ', '\'']).find_map(|word| refusal(&format!("/{word}")));
        Error { why: why.unwrap_or(error.why), log: error.log }
    })?;
    // A distribution may have put NVIDIA's headers where the compiler always looks.
    let installed = rewrite::included_files(&output.0).filter_map(|file| file.strip_prefix(b"/usr/include"));
    let why = installed.filter_map(|file| refusal(&String::from_utf8_lossy(file))).next();
    why.map_or(Ok(output), |why| Err(Error::new(why)))
}

/// Returns the assembly, what the rewriter found, and the warnings.
fn translate(
    compiler: &Compiler,
    options: &Options,
    source: &[u8],
    target: Target,
    scratch: &Path,
    stem: &Path,
) -> Result<(String, Rewritten, String)> {
    let (pass, name) = if target == Target::Host { (Pass::Host, "host.ii") } else { (Pass::Device, "device.ii") };
    let (rewritten, path) = (rewrite::rewrite(source, target)?, scratch.join(name));
    fs::write(&path, &rewritten.source)?;
    let (assembly, warnings) =
        compiler.run(&mut compiler.translator(&path, pass, options, rewritten.has_volatile, stem))?;
    Ok((String::from_utf8_lossy(&assembly).into(), rewritten, warnings))
}

fn translate_device(
    compiler: &Compiler,
    options: &Options,
    source: &[u8],
    has_host: bool,
    scratch: &Path,
    stem: &Path,
) -> Result<DeviceUnit> {
    let target = Target::Device {
        inlines: options.optimization == Optimization::Full,
        is_checked: options.is_checked,
        has_host,
    };
    let mut stem = stem.as_os_str().to_owned();
    stem.push(".device");
    let (assembly, Rewritten { variable_templates, .. }, _) =
        translate(compiler, options, source, target, scratch, stem.as_ref())?;
    Ok(DeviceUnit {
        id: None,
        needs_avx2: compiler::has_avx2(),
        has_coverage: options.has_coverage,
        is_checked: options.is_checked,
        variable_templates,
        assembly,
    })
}

fn assemble(compiler: &Compiler, text: &str, scratch: &Path, object: &Path) -> Result<()> {
    let path = scratch.join("object.s");
    fs::write(&path, text)?;
    compiler.run(compiler.command().arg("-c").arg(path).arg("-o").arg(object)).map(drop)
}

fn hash(value: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
