//! What the runtime remembers between calls. Nothing here knows of the exported functions.

pub mod arrays;
pub mod captures;
pub mod default_pool;
pub mod device;
pub mod handles;
pub mod held;
pub mod history;
pub mod name;
pub mod ordered;
pub mod pool_lives;
pub mod program;
pub mod runtime;
pub mod streams;
pub mod unwritten;
