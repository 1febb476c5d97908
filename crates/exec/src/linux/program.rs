//! What a new process is to run, and why it could not.

use std::env;
use std::ffi::{OsStr, OsString, c_char};
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use spadger_os::environment;
use spadger_wire::task_io::OwnEnvironment;

use super::child::has_nul;
use super::confinement::Sandbox;
use super::discovery::{GPU_LIST, MASKS};

/// Where programs are looked for when there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";
/// The most of a `#!` line that Linux reads.
const INTERPRETER_LINE: u64 = 256;

/// A program, and what it starts with.
#[derive(Debug)]
pub(crate) struct Program<'a> {
    /// A path, or a name to look for in `PATH`.
    pub(crate) name: &'a OsStr,
    pub(crate) arguments: Vec<&'a OsStr>,
    /// Added to this process's environment. Of two with one name, the later counts.
    pub(crate) variables: Vec<(&'a OsStr, &'a OsStr)>,
    /// Set if it has only those variables, and none of this process's.
    pub(crate) own_environment: Option<OwnEnvironment>,
    pub(crate) folder: Option<&'a Path>,
    /// `None` leaves it this process's niceness.
    pub(crate) niceness: Option<i8>,
    /// What confines it, if it is a tenant's program.
    pub(crate) sandbox: Option<&'a Sandbox>,
}

/// C strings in one buffer, since a command may have tens of thousands.
#[derive(Default)]
pub(crate) struct CStrings {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl CStrings {
    /// Adds one string, which is all of `pieces`.
    fn push(&mut self, pieces: &[&[u8]]) -> io::Result<()> {
        if pieces.iter().any(|piece| piece.contains(&0)) {
            return Err(has_nul());
        }
        self.starts.push(self.bytes.len());
        for piece in pieces {
            self.bytes.extend_from_slice(piece);
        }
        self.bytes.push(0);
        Ok(())
    }

    /// Where each string starts. They stay there until this is dropped, even if it is moved.
    pub(crate) fn pointers(&self) -> impl Iterator<Item = *const c_char> {
        self.starts.iter().map(|&start| self.bytes[start..].as_ptr().cast())
    }
}

impl Program<'_> {
    /// The files that its name may stand for, in the order in which to try them.
    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        if self.name.is_empty() || self.name.as_bytes().contains(&b'/') {
            return vec![self.name.into()];
        }
        let search = match self.variables.iter().rfind(|(name, _)| *name == "PATH") {
            Some((_, own)) => own.into(),
            None if self.own_environment.is_some() => DEFAULT_PATH.into(),
            None => environment::variable("PATH").unwrap_or_else(|| DEFAULT_PATH.into()),
        };
        env::split_paths(&search).map(|folder| folder.join(self.name)).collect()
    }

    /// Its name and its arguments.
    pub(crate) fn words(&self) -> io::Result<CStrings> {
        let mut words = CStrings::default();
        for word in std::iter::once(&self.name).chain(&self.arguments) {
            words.push(&[word.as_bytes()])?;
        }
        Ok(words)
    }

    /// Its whole environment, as `NAME=VALUE`.
    pub(crate) fn environment(&self) -> io::Result<CStrings> {
        let is_among = |name: &OsStr, variables: &[(&OsStr, &OsStr)]| {
            variables.iter().any(|(other, _)| *other == name)
        };
        let of_sandbox = self.sandbox.into_iter().flat_map(|sandbox| {
            let temporary = ("TMPDIR".as_ref(), sandbox.temporary.as_os_str());
            [temporary, ("SPADGER_CONFINED".as_ref(), "1".as_ref())]
        });
        let variables: Vec<_> = of_sandbox.chain(self.variables.clone()).collect();
        let mut environment = CStrings::default();
        let inherited = self.own_environment.is_none().then(inheritance);
        for (name, value) in inherited.unwrap_or_default() {
            if !is_among(&name, &variables) && !withholds(&variables, &name) {
                environment.push(&[name.as_bytes(), b"=", value.as_bytes()])?;
            }
        }
        for (index, (name, value)) in variables.iter().enumerate() {
            if !is_among(name, &variables[index + 1..]) {
                environment.push(&[name.as_bytes(), b"=", value.as_bytes()])?;
            }
        }
        Ok(environment)
    }

    /// Says why `exec` failed with `cause`, which by itself can mislead. This may read the disk.
    pub(crate) fn explain(&self, cause: &io::Error) -> String {
        let detail = match cause.kind() {
            ErrorKind::NotFound => match self.missing_interpreter() {
                Some(detail) => detail,
                None => return format!("{}: command not found", self.name.display()),
            },
            ErrorKind::ArgumentListTooLong => self.excess(),
            _ => cause.to_string(),
        };
        format!("cannot run {}: {detail}", self.name.display())
    }

    /// What was not found, if the program itself is there.
    fn missing_interpreter(&self) -> Option<String> {
        let folder = self.folder.unwrap_or(Path::new(""));
        let path =
            self.paths().into_iter().map(|path| folder.join(path)).find(|path| path.is_file())?;
        let mut line = Vec::new();
        let start = File::open(path).ok()?.take(INTERPRETER_LINE);
        BufReader::new(start).read_until(b'\n', &mut line).ok()?;
        let line = String::from_utf8_lossy(&line);
        let Some(line) = line.strip_prefix("#!") else {
            return Some("the dynamic loader that it needs is not on this system".into());
        };
        let interpreter = line.split([' ', '\t', '\n']).find(|word| !word.is_empty())?;
        Some(if interpreter.ends_with('\r') {
            "its `#!` line ends in a carriage return; save it with Unix line endings".into()
        } else {
            format!("its interpreter {interpreter} was not found")
        })
    }

    /// Which of the system's limits its arguments and variables are over.
    fn excess(&self) -> String {
        // Linux's `MAX_ARG_STRLEN`, less the NUL at the end.
        let most = 32 * rustix::param::page_size() - 1;
        let arguments = self.arguments.iter().map(|argument| argument.len());
        let variables = self.variables.iter().map(|(name, value)| name.len() + 1 + value.len());
        let lengths = arguments.chain(variables);
        match lengths.clone().max() {
            Some(longest) if longest > most => format!(
                "an argument or variable has {longest} bytes, and the system allows {most} in each"
            ),
            _ => format!(
                "its arguments and variables have {} bytes, which with the worker's environment \
                 is over `getconf ARG_MAX`",
                lengths.sum::<usize>()
            ),
        }
    }
}

/// Bash where there is one, since that is what most people's command lines are written for.
pub(crate) fn shell() -> &'static OsStr {
    static SHELL: LazyLock<&str> = LazyLock::new(|| {
        let mut bashes = ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"].into_iter();
        bashes.find(|path| Path::new(path).exists()).unwrap_or("/bin/sh")
    });
    OsStr::new(*SHELL)
}

/// This process's variables, for a child. A bash that takes itself for the first below sshd reads
/// `~/.bashrc` even for one command, and what that prints would pass for a task's output.
fn inheritance() -> Vec<(OsString, OsString)> {
    let mut variables = environment::variables();
    let is_below_sshd = variables.iter().any(|(name, _)| name == "SSH_CLIENT");
    if is_below_sshd && variables.iter().all(|(name, level)| name != "SHLVL" || level == "0") {
        variables.retain(|(name, _)| name != "SHLVL");
        variables.push(("SHLVL".into(), "1".into()));
    }
    variables
}

/// Whether a process with these variables must not inherit the worker's variable `name`. On AMD, a
/// second mask would count within the one that the process is given.
fn withholds(variables: &[(&OsStr, &OsStr)], name: &OsStr) -> bool {
    MASKS.iter().any(|mask| name == *mask) && variables.iter().any(|(its, _)| *its == GPU_LIST)
}
