//! One ssh process: starting it, getting an agent to run behind it, and saying why it has ended.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::rc::Rc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal, setsid};
use spadger_core::{excerpt, printable};
use spadger_os::environment;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;

use crate::protocol::{MARK, VERSION};
use crate::{Login, Program};

/// How long a host may go without a word, or without taking any of the program. That is a little longer
/// than a scheduler waits for a silent worker.
pub(crate) const SILENCE: Duration = Duration::from_secs(35);
/// How long an agent gets to stop its tasks, once its input has ended.
const STOP_WITHIN: Duration = Duration::from_secs(2);
/// How long ssh's last words may take. Its connection-sharing daemon can keep the pipe open.
const LAST_WORDS_WITHIN: Duration = Duration::from_millis(100);
const LONGEST_LINE: u64 = 4096;
/// The most lines of a login script.
const MOST_STRAY_LINES: usize = 10_000;

/// What ssh says when a login can never succeed as it is, and what to do.
const REFUSALS: [(&str, &str); 3] = [
    ("Permission denied", NEEDS_KEY),
    ("Too many authentication failures", NEEDS_KEY),
    ("Host key verification failed", "log in once with ssh, and check the host's key"),
];
const NEEDS_KEY: &str =
    "ssh must log in without asking anything, so give it a key with ssh-copy-id and ssh-add";

/// Why a host is not in use.
pub(crate) struct Trouble {
    pub(crate) cause: String,
    /// Whether somebody must do something about it.
    pub(crate) is_lasting: bool,
}

/// Why a conversation has stopped.
pub(crate) enum Break {
    /// The connection has ended, and ssh knows why.
    Closed,
    Trouble(Trouble),
}

/// A host has said nothing for too long.
pub(crate) struct Silence;

/// What a host has to say as it starts.
pub(crate) enum Progress {
    LoggedIn,
    /// Its login script has printed this, and perhaps more.
    Printed(String),
    Note(String),
}

pub(crate) struct Ssh {
    child: Child,
    pub(crate) input: ChildStdin,
    pub(crate) output: BufReader<ChildStdout>,
    errors: Rc<RefCell<ErrorStream>>,
    error_reader: JoinHandle<()>,
    has_logged_in: bool,
}

/// The switch for passing on what a host writes to its standard error.
pub(crate) struct Logger(Rc<RefCell<ErrorStream>>);

#[derive(Default)]
struct ErrorStream {
    last_line: String,
    /// What its lines are logged under, once they are.
    host: Option<String>,
}

impl Ssh {
    /// Starts `sh` on a host. `ssh` is a shell command, and gets no option but the login's port.
    pub(crate) fn start(ssh: &OsStr, login: &Login) -> io::Result<Self> {
        let mut command = environment::shell();
        if let Some(words) = login.ssh_words() {
            let line = ["exec".as_ref(), ssh, r#""$@" sh"#.as_ref()].join(OsStr::new(" "));
            command.arg("-c").arg(line).arg("sh").args(words);
        } else {
            command.env_remove("SSH_CONNECTION");
        }
        detach(&mut command);
        let mut command = Command::from(command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;

        let errors = Rc::<RefCell<ErrorStream>>::default();
        let mut stderr = BufReader::new(child.stderr.take().expect("it is piped"));
        let stream = Rc::clone(&errors);
        let error_reader = spawn_local(async move {
            while let Some(line) = next_line(&mut stderr).await {
                stream.borrow_mut().take(line);
            }
        });
        let input = child.stdin.take().expect("it is piped");
        let output = BufReader::with_capacity(64 << 10, child.stdout.take().expect("it is piped"));
        Ok(Self { child, input, output, errors, error_reader, has_logged_in: false })
    }

    /// Runs the `script` that starts `program`, and returns once that has greeted.
    pub(crate) async fn start_agent(
        &mut self,
        script: &[u8],
        program: &Program,
        mut tell: impl FnMut(Progress),
    ) -> Result<(), Break> {
        self.send(script).await?;
        let mut printed = None;
        for _ in 0..MOST_STRAY_LINES {
            let line = unless_silent(next_line(&mut self.output)).await?.ok_or(Break::Closed)?;
            let Some(said) = line.strip_prefix(MARK) else {
                printed = printed.or((!line.is_empty()).then(|| excerpt(&line, 40)));
                continue;
            };
            match said.split_once(' ').unwrap_or((said, "")) {
                ("hello", _) => {
                    self.has_logged_in = true;
                    self.errors.borrow_mut().last_line.clear();
                    tell(Progress::LoggedIn);
                }
                ("note", text) => tell(Progress::Note(text.into())),
                ("send", _) => self.send(&program.bytes).await?,
                ("ready", VERSION) => {
                    printed.into_iter().for_each(|text| tell(Progress::Printed(text)));
                    return Ok(());
                }
                ("ready", other) => {
                    return Err(Break::lasting(format!(
                        "it would run Spadger {other}, and this is {VERSION}: upgrade the Python package"
                    )));
                }
                (_, cause) => return Err(Break::lasting(cause.into())),
            }
        }
        Err(Break::lasting("its login script prints without end".into()))
    }

    pub(crate) fn logger(&self) -> Logger {
        Logger(Rc::clone(&self.errors))
    }

    /// Ends the connection. Returns why it had ended by itself, unless that was in good order.
    pub(crate) async fn close(self, has_ended: bool) -> Option<Trouble> {
        let Self { mut child, input, errors, mut error_reader, has_logged_in, output } = self;
        drop(input);
        let patience = if has_logged_in || has_ended { STOP_WITHIN } else { Duration::ZERO };
        let status = timeout(patience, child.wait()).await.ok().and_then(Result::ok);
        if let Some(group) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
            // That reaches a `ProxyCommand` too. It can only fail if all have gone.
            let _ = kill_process_group(group, Signal::KILL);
            let _ = child.wait().await;
        }
        drop(output);
        if has_ended {
            let _ = timeout(LAST_WORDS_WITHIN, &mut error_reader).await;
        }
        error_reader.abort();
        let is_orderly = has_logged_in && status.is_some_and(|status| status.success());
        (!is_orderly).then(|| explain(&errors.borrow().last_line, status, has_logged_in))
    }

    /// A host that stops reading says why on its output, so failing to write is no error here.
    async fn send(&mut self, bytes: &[u8]) -> Result<(), Break> {
        for piece in bytes.chunks(64 << 10) {
            if unless_silent(self.input.write_all(piece)).await?.is_err() {
                break;
            }
        }
        Ok(())
    }
}

impl Logger {
    /// Has the lines logged from now on, after the name of their `host`.
    pub(crate) fn start(self, host: String) {
        *self.0.borrow_mut() = ErrorStream { last_line: String::new(), host: Some(host) };
    }
}

impl ErrorStream {
    fn take(&mut self, line: String) {
        match &self.host {
            _ if line.is_empty() => {}
            Some(host) => tracing::warn!("{host}: {line}"),
            None => self.last_line = line,
        }
    }
}

impl From<Silence> for Break {
    fn from(silence: Silence) -> Self {
        Self::passing(io::Error::from(silence).to_string())
    }
}

impl From<Silence> for io::Error {
    fn from(Silence: Silence) -> Self {
        Self::other(format!("it has not answered for {} s", SILENCE.as_secs()))
    }
}

impl Break {
    pub(crate) fn passing(cause: String) -> Self {
        Self::Trouble(Trouble { cause, is_lasting: false })
    }

    fn lasting(cause: String) -> Self {
        Self::Trouble(Trouble { cause, is_lasting: true })
    }
}

fn explain(said: &str, status: Option<ExitStatus>, has_logged_in: bool) -> Trouble {
    let said = said.trim_start_matches("error: ").trim_end_matches('.');
    let refusal = REFUSALS.iter().find(|(words, _)| !has_logged_in && said.contains(words));
    let cause = match (refusal, status) {
        (Some((_, advice)), _) => format!("{said}: {advice}"),
        (None, _) if !said.is_empty() => said.into(),
        (None, Some(status)) if status.success() => {
            "its shell has got no input: the ssh command must pass that on, so leave out -n".into()
        }
        (None, Some(status)) => format!("the connection has ended ({status})"),
        (None, None) => "the connection has ended".into(),
    };
    Trouble { cause, is_lasting: refusal.is_some() }
}

/// What `work` gives, unless that takes longer than [`SILENCE`]. The time is counted in steps, so a pause of
/// this process costs only one.
pub(crate) async fn unless_silent<T>(work: impl Future<Output = T>) -> Result<T, Silence> {
    const STEPS: u32 = 7;
    let mut work = pin!(work);
    for _ in 0..STEPS {
        if let Ok(done) = timeout(SILENCE / STEPS, &mut work).await {
            return Ok(done);
        }
    }
    Err(Silence)
}

/// The next line, or the next part of a long one, fit for a terminal.
async fn next_line(input: &mut (impl AsyncBufRead + Unpin)) -> Option<String> {
    let mut line = Vec::new();
    input.take(LONGEST_LINE).read_until(b'\n', &mut line).await.ok().filter(|&read| read > 0)?;
    Some(printable(String::from_utf8_lossy(&line).trim_end()))
}

/// Takes the terminal from `command`, so that Ctrl-C leaves it alone, and it fails where it would ask a
/// question. It also dies with this thread, even if a fork of this process still holds its input open.
#[allow(unsafe_code, reason = "no stable interface gives a child a session of its own")]
fn detach(command: &mut std::process::Command) {
    let prepare = || {
        setsid()?;
        set_parent_process_death_signal(Some(Signal::KILL))?;
        spadger_os::file_limit::restore()
    };
    // SAFETY: `prepare` makes three system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}
