//! The flags of `spadger run` that send files with tasks, and bring results back.

use std::ffi::OsString;

use spadger_run::FileSettings;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Files")]
pub(super) struct FileArgs {
    /// Run each task in a scratch folder that has this file or folder. It is sent once to each worker.
    /// Repeatable
    #[arg(long, alias = "bf", value_name = "PATH")]
    basefile: Vec<OsString>,
    /// Send each task this file or folder of its own, such as {} or {.}.idx. Repeatable
    #[arg(long, aliases = ["tf", "transfer-file", "transferfiles", "transfer-files"], value_name = "PATH")]
    transferfile: Vec<OsString>,
    /// The same as --transferfile {}, unless that flag is given
    #[arg(long)]
    transfer: bool,
    /// Bring this file or folder back from each task that succeeds. Repeatable
    #[arg(id = "return", long = "return", value_name = "PATH")]
    returned: Vec<OsString>,
    /// The same as --transfer --return PATH
    #[arg(long, value_name = "PATH")]
    trc: Vec<OsString>,
    /// Does nothing, since a scratch folder is always removed
    #[arg(long, hide_short_help = true)]
    cleanup: bool,
}

impl FileArgs {
    pub(super) fn settings(&self) -> FileSettings {
        FileSettings {
            base: self.basefile.clone(),
            sent: self.transferfile.clone(),
            sends_values: (self.transfer || !self.trc.is_empty()) && self.transferfile.is_empty(),
            returned: [&self.returned[..], &self.trc].concat(),
        }
    }
}
