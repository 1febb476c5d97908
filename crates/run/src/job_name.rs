//! What `spadger jobs` calls a run that was given no name.
//!
//! Others can read it, so it has no argument and no variable's value, either of which may be secret.

use spadger_wire::limits;

use crate::Settings;

/// For a command that does not start with a program's name.
const NAMELESS: &str = "run";

impl Settings {
    /// The handler's name, or else the program's, without its folder.
    pub fn default_name(&self) -> String {
        match &self.handler {
            Some(handler) => handler.name.clone(),
            None => program_name(&self.command, self.quote).unwrap_or(NAMELESS.into()),
        }
    }
}

fn program_name(command: &[Vec<u8>], is_literal: bool) -> Option<String> {
    let line = String::from_utf8_lossy(&command.join(&b' ')).into_owned();
    let path = if is_literal {
        String::from_utf8_lossy(command.first()?).into_owned()
    } else {
        let mut words = shlex::Shlex::new(&line);
        // Where such a value ends, only a shell can tell.
        let is_simple_assignment =
            |word: &String| word.contains('=') && !word.contains(['$', '`', '(']);
        let first =
            words.find(|word| !is_simple_assignment(word)).filter(|word| !word.contains('='))?;
        first.split([';', '|', '&', '<', '>', '(', ')']).find(|part| !part.is_empty())?.to_owned()
    };
    let name = path.rsplit('/').next()?;
    let is_name = (1..=limits::NAME).contains(&name.len()) && !name.contains(['{', '}', '$', '`']);
    is_name.then(|| name.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_the_program_and_never_an_argument_or_a_value() {
        for (line, name) in [
            ("gzip -c {} | wc", Some("gzip")),
            ("./bin/fit.sh --token secret", Some("fit.sh")),
            ("TOKEN='a secret' N=1 curl {}", Some("curl")),
            ("TOKEN=$(echo a secret) curl {}", None),
            ("'my tool' secret", Some("my tool")),
            ("(cd {}; make)", Some("cd")),
            ("date>secret", Some("date")),
            ("{} secret", None),
            ("", None),
        ] {
            assert_eq!(program_name(&[line.into()], false).as_deref(), name, "{line}");
        }
        assert_eq!(program_name(&["/a b/c d".into(), "e".into()], true).as_deref(), Some("c d"));
    }
}
