//! Marks the functions that are only for the host, so that the device linker can warn of a kernel that reaches one.
//!
//! It is only a warning, since nvcc allows the call from a `__host__ __device__` function. In doubt, nothing is marked.

use super::{
    Rewriter, Target,
    declaration::{Declaration, Shape},
};
use crate::link;

/// With one of these, device code may use the function, or the braces may be no function's body.
const EXEMPTING_WORDS: [&str; 8] =
    ["__device__", "__global__", "constexpr", "consteval", "requires", "virtual", "override", "final"];

impl Rewriter<'_> {
    /// Looks at an opening brace. Only those directly in a namespace or a class count.
    pub(super) fn mark_host_function(&mut self, brace: usize) {
        let code = &self.code;
        if !matches!(self.target, Target::Device { has_host: true, .. }) || brace < self.body_until {
            return;
        }
        let start = (0..brace).rfind(|&at| matches!(code.text(at), ";" | "{" | "}")).map_or(0, |at| at + 1);
        let has = |word| code.has(start..brace, word);
        let parameters = match Declaration::around(code, start).shape {
            Shape::Function { parameters, body } if body == Some(brace) => Some(parameters),
            _ => None,
        };
        let is_scope = ["namespace", "extern", "class", "struct", "union"].into_iter().any(has);
        if parameters.is_none() && is_scope && !has("(") && !has("=") {
            return;
        }
        self.body_until = code.skip(brace);

        let Some(name) = parameters.map(|at| code.before(at)) else { return };
        // A definition, or a template's specialisation, may leave out what its declaration said.
        let may_be_for_device = self.device_declarations.contains(name) || name == ">";
        let is_body = matches!(code.before(brace), ")" | "const" | "noexcept") && code.text(brace + 1) != "}";
        if !is_body || may_be_for_device || EXEMPTING_WORDS.into_iter().any(has) || code.origin(brace).is_system {
            return;
        }
        let name = if has("operator") { "this operator".into() } else { format!("`{name}`") };
        let note = link::warning_directive(&format!("{}: warning: {name} lacks __device__", code.place(brace)));
        // The body stays a block of its own, since some pragmas must come first in one.
        self.insert_after(brace, format!(" __asm__({note:?}); {{"));
        self.insert_after(self.body_until - 1, "}");
    }
}
