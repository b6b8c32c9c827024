//! The host: its cores, pages, files and vector units.

pub(crate) mod file;
pub(crate) mod fork;
mod mapped_file;
pub(crate) mod pages;
pub(crate) mod stack;
pub(crate) mod strided;
pub(crate) mod thread;
pub(crate) mod topology;
pub(crate) mod vector;
