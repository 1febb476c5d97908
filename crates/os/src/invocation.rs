//! How this program was started: by itself, or by the Python package's `spadger` script.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::{LazyLock, OnceLock};

static SCRIPT: OnceLock<ConsoleScript> = OnceLock::new();

/// A run of the script. To the system, this process is then the interpreter.
#[derive(Debug)]
pub struct ConsoleScript {
    /// The interpreter's path.
    pub interpreter: OsString,
    /// The script's path, and its arguments.
    pub words: Vec<OsString>,
}

impl ConsoleScript {
    /// Has the functions of this module describe it from now on.
    pub fn adopt(self) {
        SCRIPT.get_or_init(|| self);
    }
}

/// The command line, which starts with the program's name.
pub fn words() -> &'static [OsString] {
    static OWN: LazyLock<Vec<OsString>> = LazyLock::new(|| std::env::args_os().collect());
    SCRIPT.get().map_or_else(|| &*OWN, |script| &script.words)
}

/// What starts another process of this program.
pub fn program() -> io::Result<PathBuf> {
    match SCRIPT.get() {
        Some(script) => std::path::absolute(&script.words[0]),
        None => std::env::current_exe(),
    }
}

/// Whether this program is the Python package, and so no binary that could run by itself.
pub fn is_package() -> bool {
    SCRIPT.get().is_some()
}

/// The folder that has the package, if that was sent to this host and is run from there.
pub fn sent_folder() -> Option<PathBuf> {
    program().ok().filter(|program| program.is_dir())
}

/// The interpreter that is likeliest to have the Python package.
pub fn python() -> OsString {
    SCRIPT.get().map_or_else(|| "python3".into(), |script| script.interpreter.clone())
}
