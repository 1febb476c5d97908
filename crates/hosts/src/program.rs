//! What a host is sent: this binary, or the Python package.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};
use std::{fmt, fs, io};

use bytes::Bytes;

/// What `spadger --version` prints.
const VERSION: &str = concat!("spadger ", env!("CARGO_PKG_VERSION"));

/// A program that can be an agent.
pub struct Program {
    pub(crate) bytes: Bytes,
    python: Option<Interpreter>,
}

/// The interpreters that can run a package.
#[derive(Clone, Copy, Debug)]
pub enum PythonVersion {
    /// Any that the package supports.
    Any,
    /// Only those of the same minor version, since calls travel as bytecode.
    Same,
}

struct Interpreter {
    /// Its path here, which a shared disk has on the hosts too.
    path: OsString,
    /// Such as `3.12`.
    minor: String,
    version: PythonVersion,
}

impl Program {
    /// The binary of this process.
    pub fn this_binary() -> io::Result<Self> {
        // This is still the running one after an upgrade has replaced the file.
        Ok(Self { bytes: fs::read("/proc/self/exe")?.into(), python: None })
    }

    /// The package, from what `spadger._sending` makes: its interpreter's path and minor version, and a zip
    /// file. Each of the three follows a NUL.
    pub fn package(parcel: Bytes, version: PythonVersion) -> Result<Self, String> {
        // Whatever the interpreter prints as it starts comes first.
        let fields: Vec<_> = parcel.splitn(4, |&byte| byte == 0).collect();
        let [_, path, minor, zip] = fields[..] else {
            return Err("the spadger package did not pack itself".into());
        };
        let (path, minor) = (OsStr::from_bytes(path).into(), String::from_utf8_lossy(minor).into());
        Ok(Self {
            bytes: parcel.slice_ref(zip),
            python: Some(Interpreter { path, minor, version }),
        })
    }

    /// The package that `interpreter` has. This blocks.
    pub fn package_of(interpreter: &OsStr, version: PythonVersion) -> Result<Self, String> {
        let mut command = Command::new(interpreter);
        let output = command.args(["-P", "-m", "spadger._sending"]).stdin(Stdio::null()).output();
        let shown = interpreter.display();
        let output = output.map_err(|cause| format!("cannot start {shown}: {cause}"))?;
        if !output.status.success() {
            return Err(format!(
                "{shown} needs the spadger package, to send to the hosts: install that, or give --python another interpreter ({})",
                String::from_utf8_lossy(&output.stderr).trim()
            ));
        }
        Self::package(output.stdout.into(), version)
    }

    /// The script that starts it on a host.
    pub(crate) fn script(&self) -> Vec<u8> {
        let id =
            format!("{}-{:.16}", env!("CARGO_PKG_VERSION"), blake3::hash(&self.bytes).to_hex());
        let uname = rustix::system::uname();
        let system = [uname.sysname().to_bytes(), uname.machine().to_bytes()].join(&b' ');
        let (python, minor, fits) = match &self.python {
            None => (&b""[..], "", String::new()),
            Some(Interpreter { path, version: PythonVersion::Any, .. }) => {
                (path.as_bytes(), "3.11", "import sys; sys.exit(sys.version_info < (3, 11))".into())
            }
            Some(Interpreter { path, minor, version: PythonVersion::Same }) => {
                let fits =
                    format!("import sys; sys.exit('%d.%d' % sys.version_info[:2] != '{minor}')");
                (path.as_bytes(), minor.as_str(), fits)
            }
        };
        let size = self.bytes.len().to_string();
        let variables = [
            ("id", id.as_bytes()),
            ("size", size.as_bytes()),
            ("system", &system),
            ("version", VERSION.as_bytes()),
            ("python", python),
            ("minor", minor.as_bytes()),
            ("fits", fits.as_bytes()),
        ];
        let mut script = b"{\n".to_vec();
        for (name, value) in variables {
            let quoted = shlex::bytes::try_quote(value).expect("none of them has a NUL");
            script.extend([name.as_bytes(), b"=", &quoted, b"\n"].concat());
        }
        script.extend(concat!(include_str!("start.sh"), "}\n").as_bytes());
        script
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("bytes", &self.bytes.len()).finish_non_exhaustive()
    }
}
