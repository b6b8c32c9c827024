//! Carries out a request: compiles each source, and then links.

use super::{
    options::{Goal, Input, Request},
    relocatable,
    toolkit::Toolkit,
};
use crate::output;
use anyhow::{Context, Result, anyhow, bail, ensure};
use cuferry_cc::{Compiler, Pass, Source};
use rayon::prelude::*;
use std::{
    ffi::OsString,
    fs,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};
use tempfile::TempDir;

pub struct Build<'a> {
    request: &'a Request,
    toolkit: &'a Toolkit,
    compiler: Compiler,
    scratch: TempDir,
}

impl<'a> Build<'a> {
    pub fn new(request: &'a Request, toolkit: &'a Toolkit) -> Result<Self> {
        let program =
            request.compiler.as_ref().map(PathBuf::from).map(|it| if it.is_dir() { it.join("g++") } else { it });
        let mut compiler = Compiler::new(program.as_deref().map(Path::as_os_str)).map_err(report)?;
        compiler.is_verbose = request.is_verbose;
        let scratch =
            tempfile::tempdir().context("cannot make a folder for the build (set TMPDIR to one of your own)")?;
        Ok(Self { request, toolkit, compiler, scratch })
    }

    /// Returns the path of what was linked.
    pub fn run(&self) -> Result<PathBuf> {
        let Request { goal, inputs, output, output_folder, .. } = self.request;
        let files: Vec<&Path> = inputs.iter().filter_map(Input::file).collect();
        ensure!(!files.is_empty(), "there is no file to build; `cuferry cc --help` has examples");
        let sources: Vec<&Path> = files.iter().copied().filter(|file| self.language(file).is_some()).collect();
        let identity = |path: &Path| fs::metadata(path).map(|it| (it.dev(), it.ino()));
        for file in &files {
            let given = identity(file).with_context(|| format!("cannot read {}", file.display()))?;
            ensure!(
                output.as_deref().and_then(|it| identity(it).ok()) != Some(given),
                "the output would overwrite {}",
                file.display()
            );
        }
        if matches!(goal, Goal::Compile | Goal::Preprocess) {
            ensure!(!sources.is_empty(), "{} is not a .cu, C++ or C file; -x says what it is", files[0].display());
            ensure!(sources.len() == 1 || output.is_none(), "with -o, there can be only one file to compile");
        }

        let object_of = |source: &Path| output_folder.join(source.file_name().unwrap_or_default()).with_extension("o");
        let default = match goal {
            Goal::DeviceLink => "a_dlink.o",
            Goal::Archive => "a.a",
            _ => "a.out",
        };
        let linked = output.clone().unwrap_or_else(|| output_folder.join(default));
        match goal {
            Goal::Preprocess => sources.iter().try_for_each(|source| self.preprocess(source))?,
            Goal::Compile => sources.par_iter().try_for_each(|source| {
                let object = output.clone().unwrap_or_else(|| object_of(source));
                self.compile(source, &object, &object.with_extension(""))
            })?,
            _ => self.link(self.compile_all(&linked)?, &linked)?,
        }
        Ok(linked)
    }

    pub fn read(&self, source: &Path, dependency_flags: &[OsString]) -> Result<Source<'_>> {
        Source::read(&self.compiler, &self.request.options, source, dependency_flags).map_err(report)
    }

    /// Compiles a file that has been read, and links it alone.
    pub fn finish(&self, mut source: Source<'_>, program: &Path) -> Result<()> {
        let object = self.scratch.path().join("only.o");
        source.compile(&object, program).map_err(report)?;
        warn(&source.warnings);
        let others = self.request.inputs.iter().cloned();
        self.link([Input::File(object)].into_iter().chain(others).collect(), program)
    }

    /// `None` for an object or a library.
    fn language(&self, file: &Path) -> Option<&str> {
        match file.extension().and_then(|it| it.to_str()) {
            Some("o" | "obj" | "a" | "so") => None,
            _ if self.request.language.is_some() => self.request.language.as_deref(),
            Some("cu") => Some("cu"),
            Some("cpp" | "cc" | "cxx" | "c++" | "C") => Some("c++"),
            Some("c") => Some("c"),
            _ => None,
        }
    }

    /// The inputs, with an object in place of each source.
    fn compile_all(&self, linked: &Path) -> Result<Vec<Input>> {
        let compile = |(number, input): (usize, &Input)| match input {
            Input::File(source) if self.language(source).is_some() => {
                // As g++ names the coverage files of a program that it builds in one step.
                let name = source.file_stem().unwrap_or_default();
                let stem = OsString::from_iter([linked.as_os_str(), "-".as_ref(), name]);
                let object =
                    self.scratch.path().join(OsString::from_iter([format!("{number}-").as_ref(), name, ".o".as_ref()]));
                self.compile(source, &object, stem.as_ref()).map(|()| Input::File(object))
            }
            other => Ok(other.clone()),
        };
        self.request.inputs.par_iter().enumerate().map(compile).collect()
    }

    fn compile(&self, source: &Path, object: &Path, stem: &Path) -> Result<()> {
        let mut dependency_flags = self.request.dependency_flags.clone();
        for (flag, default) in [("-MF", OsString::from_iter([stem.as_os_str(), ".d".as_ref()])), ("-MT", object.into())]
        {
            if !dependency_flags.is_empty() && !dependency_flags.contains(&flag.into()) {
                dependency_flags.extend([flag.into(), default]);
            }
        }
        if self.language(source) != Some("cu") {
            let mut command = self.plain_compiler(source);
            command.args(
                self.request.options.has_coverage.then(|| self.compiler.coverage_flags(stem)).into_iter().flatten(),
            );
            command.args(dependency_flags);
            if self.request.options.is_checked {
                return cuferry_cc::compile_checked(&self.compiler, &mut command, object)
                    .map(|it| warn(&it))
                    .map_err(report);
            }
            return self.execute(command.arg("-c").arg("-o").arg(object)).map(drop);
        }
        let mut source = self.read(source, &dependency_flags)?;
        source.compile(object, stem).map_err(report)?;
        warn(&source.warnings);
        Ok(())
    }

    fn preprocess(&self, source: &Path) -> Result<()> {
        let mut command = match self.language(source) {
            Some("cu") => self.compiler.preprocessor(source, Pass::Host, &self.request.options),
            _ => self.plain_compiler(source),
        };
        command.arg("-E").args(&self.request.dependency_flags);
        command.args(self.request.output.iter().flat_map(|output| ["-o".as_ref(), output.as_path()]));
        output::print(self.execute(&mut command)?)
    }

    /// For a C or C++ file.
    fn plain_compiler(&self, source: &Path) -> Command {
        let (options, language, mut command) = (&self.request.options, self.language(source), self.compiler.command());
        command.args((language != Some("c")).then(|| format!("-std=gnu++{}", options.standard)));
        command.args(&options.host_flags).args(options.search_flags()).arg("-x").args(language).arg(source);
        command
    }

    fn link(&self, mut inputs: Vec<Input>, output: &Path) -> Result<()> {
        let Request { goal, options, library_folders, .. } = self.request;
        if *goal == Goal::Archive {
            return self.archive(&inputs, output);
        }
        let sections = relocatable::sections(&inputs, library_folders)?;
        let device_link = if *goal == Goal::DeviceLink { output.into() } else { self.scratch.path().join("device.o") };
        if *goal == Goal::DeviceLink || !sections.is_empty() {
            warn(&cuferry_cc::link_relocatable(&self.compiler, &sections, &device_link).map_err(report)?);
            inputs.push(Input::File(device_link));
        }
        if *goal == Goal::DeviceLink {
            return Ok(());
        }

        let mut command = self.compiler.command();
        command.args(&options.host_flags).args(options.has_coverage.then_some("--coverage")).arg("-o").arg(output);
        for input in inputs {
            match input {
                Input::File(file) => command.arg(file),
                Input::Library(name) => command.arg("-l").arg(name),
                Input::Flag(flag) => command.arg(flag),
            };
        }
        command.args(library_folders.iter().flat_map(|folder| ["-L".as_ref(), folder.as_path()]));
        self.execute(command.args(self.toolkit.link_flags()?)).map(drop)
    }

    fn archive(&self, inputs: &[Input], output: &Path) -> Result<()> {
        let (draft, mut command) = (self.scratch.path().join("archive.a"), Command::new("ar"));
        command.arg("qcs").arg(&draft).args(inputs.iter().filter_map(Input::file));
        match command.status().context("cannot start `ar`: install binutils")? {
            status if status.success() => crate::bundle::replace(output, &fs::read(draft)?),
            status => bail!("`ar` failed: {status}"),
        }
    }

    fn execute(&self, command: &mut Command) -> Result<Vec<u8>> {
        let (output, warnings) = self.compiler.run(command).map_err(report)?;
        warn(&warnings);
        Ok(output)
    }
}

/// Prints the compiler's messages as they are, and returns ours.
fn report(error: cuferry_cc::Error) -> anyhow::Error {
    warn(&error.log);
    anyhow!(if error.why.is_empty() { "the build failed".into() } else { error.why })
}

fn warn(text: &str) {
    _ = io::stderr().write_all(text.as_bytes());
}
