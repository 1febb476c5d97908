//! The flags that respell replacement strings.

use std::ffi::OsString;

use spadger_run::Spellings;

use super::parsers::{RawText, word};
use crate::cli::failure::{Failure, Fallible};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Replacement strings")]
pub(super) struct ReplacementArgs {
    /// Use this in place of {}
    #[arg(short = 'I', value_name = "TEXT", value_parser = word(), overrides_with = "replace")]
    whole: Option<RawText>,
    /// An older spelling of -I
    #[arg(short = 'i', long, value_name = "TEXT", num_args = 0..=1, default_missing_value = "{}", value_parser = word(), hide_short_help = true)]
    replace: Option<RawText>,
    /// Use this in place of {.}
    #[arg(long, alias = "er", value_name = "TEXT", value_parser = word(), hide_short_help = true)]
    extensionreplace: Option<RawText>,
    /// Use this in place of {/}
    #[arg(long, alias = "bnr", value_name = "TEXT", value_parser = word(), hide_short_help = true)]
    basenamereplace: Option<RawText>,
    /// Use this in place of {//}
    #[arg(long, alias = "dnr", value_name = "TEXT", value_parser = word(), hide_short_help = true)]
    dirnamereplace: Option<RawText>,
    /// Use this in place of {/.}
    #[arg(long, alias = "bner", value_name = "TEXT", value_parser = word(), hide_short_help = true)]
    basenameextensionreplace: Option<RawText>,
    /// Use this in place of {#}
    #[arg(long, value_name = "TEXT", value_parser = word(), hide_short_help = true)]
    seqreplace: Option<RawText>,
    /// Use this in place of {%}
    #[arg(long, value_name = "TEXT", value_parser = word(), hide_short_help = true)]
    slotreplace: Option<RawText>,
}

impl ReplacementArgs {
    /// `words` are the rest of the command line.
    pub(super) fn spellings(&self, words: &[OsString]) -> Fallible<Spellings> {
        // In xargs, `-i echo {}` runs echo. Here, as in GNU parallel, `-i` would take that word.
        if let Some(RawText(taken)) = self.replace.as_ref().filter(|text| text.0 != b"{}")
            && let taken = String::from_utf8_lossy(taken)
            && !words.iter().any(|word| word.to_string_lossy().contains(&*taken))
        {
            return Err(Failure::usage(format!(
                "-i took `{taken}` for its replacement string, which the command lacks: give -I {{}}"
            )));
        }
        let bytes = |text: &Option<RawText>| text.clone().map(|text| text.0);
        Ok(Spellings {
            whole: bytes(&self.whole).or(bytes(&self.replace)),
            stem: bytes(&self.extensionreplace),
            base: bytes(&self.basenamereplace),
            folder: bytes(&self.dirnamereplace),
            base_stem: bytes(&self.basenameextensionreplace),
            number: bytes(&self.seqreplace),
            slot: bytes(&self.slotreplace),
        })
    }
}
