//! The batch script that starts one worker: its settings, and then `worker.sbatch`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use spadger_net::Key;

const WORKER_SBATCH: &str = include_str!("../../../deploy/slurm/worker.sbatch");

/// A worker refuses to hide a file that its node lacks.
const PREPARE: &str = r#"
unset SPADGER_{CELL,DEADLINE,METRICS,NAME}
for path in "${hidden[@]}"; do
    if [ -e "$path" ]; then set -- "$@" "--hide=$path"; fi
done
"#;

/// What each worker is started with.
#[derive(Debug)]
pub struct WorkerSettings {
    /// This program, at a path that the nodes have too.
    pub program: PathBuf,
    /// The schedulers, as the nodes reach them.
    pub join: Vec<String>,
    /// A worker key.
    pub key: Key,
    /// Flags of `spadger worker`.
    pub flags: Vec<OsString>,
    /// What tenants' tasks must not see. It is empty if they are trusted.
    pub hidden: Vec<PathBuf>,
}

impl WorkerSettings {
    /// The script of a job called `name`. Slurm ignores the directives of `worker.sbatch`, since commands come first.
    pub(crate) fn script(&self, name: &str, key_file: &Path) -> Vec<u8> {
        let hidden = self.hidden.iter().map(|path| path.as_os_str());
        let flags = self.flags.iter().map(AsRef::as_ref);
        [
            &header(name).into_bytes()[..],
            b"spadger=",
            &words([self.program.as_os_str()]),
            b"\nexport SPADGER_JOIN=",
            &words([self.join.join(",").as_ref()]),
            b" SPADGER_KEY=",
            &words([key_file.as_os_str()]),
            b"\nhidden=(",
            &words(hidden),
            b")\nset -- ",
            &words(flags),
            PREPARE.as_bytes(),
            WORKER_SBATCH.as_bytes(),
        ]
        .concat()
    }
}

/// The start of a script, which is all that Slurm reads of it.
pub(crate) fn header(name: &str) -> String {
    format!("#!/usr/bin/env bash\n#SBATCH --job-name={name}\n")
}

fn words<'a>(words: impl IntoIterator<Item = &'a OsStr>) -> Vec<u8> {
    shlex::bytes::try_join(words.into_iter().map(OsStr::as_bytes)).expect("no argument has a NUL")
}
