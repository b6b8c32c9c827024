//! How much of a run was judged.

use crate::launch::NoGpu;
use cuferry_check::Unjudged;
use std::collections::BTreeSet;

const NOT_REACHED: &str = "either it made no CUDA call, or something in it (sudo, a container, a script) replaced \
                           the environment: put `cuferry check` inside that";

/// What all the processes of a run have told, taken together.
#[derive(Default)]
pub struct Coverage {
    pub no_gpu: Option<NoGpu>,
    /// Whether any process had a checker.
    pub has_started: bool,
    pub has_called: bool,
    pub unjudged: BTreeSet<Unjudged>,
    /// The signal that ended the program.
    pub signal: Option<i32>,
}

impl Coverage {
    /// Whether a lack of findings means nothing: no call was checked, or the program ran without its kernels.
    pub fn is_void(&self) -> bool {
        !self.has_called || self.unjudged.iter().any(|it| it.did_not_run())
    }

    /// A clause for each thing that was not judged.
    pub fn gaps(&self) -> Vec<String> {
        let why = match &self.no_gpu {
            _ if self.has_called => {
                let cut_short =
                    self.signal.map(|it| format!("signal {it} ended the program before all of it was checked"));
                return self.unjudged.iter().map(Unjudged::to_string).chain(cut_short).collect();
            }
            _ if self.has_started => "the checker saw no CUDA call".into(),
            Some(why) => format!(
                "either it made no CUDA call, or it needs a GPU, as does any program that is not linked to cuferry, \
                 PyTorch included ({why})"
            ),
            None => NOT_REACHED.into(),
        };
        vec![format!("nothing was checked: {why}")]
    }
}
