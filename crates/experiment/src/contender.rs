//! What `--policy` names: one of Spadger's own policies, or a model of another architecture.

use std::str::FromStr;

use spadger_sim::Model;
use spadger_wire::Policy;

/// What places the tasks of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    /// Spadger, under this policy.
    Own(Policy),
    /// A model of another scheduler.
    Model(Model),
}

/// One item of the flag's list.
#[derive(Clone, Copy, Debug)]
pub enum Choice {
    /// This one.
    One(Contender),
    /// All that the command can run.
    All,
}

impl Contender {
    fn all() -> impl Iterator<Item = Self> {
        Policy::ALL.map(Self::Own).into_iter().chain(Model::ALL.map(Self::Model))
    }

    /// Those that `choices` name, where a command that is not `simulated` has no models.
    pub(crate) fn chosen(choices: &[Choice], simulated: bool) -> Result<Vec<Self>, String> {
        let can_run = |contender: &Self| simulated || contender.model().is_none();
        let mut chosen = Vec::new();
        for choice in choices {
            match choice {
                Choice::All => chosen.extend(Self::all().filter(can_run)),
                Choice::One(contender) if can_run(contender) => chosen.push(*contender),
                Choice::One(model) => {
                    return Err(format!(
                        "`{}` is a model of another scheduler, and runs only in `spadger sim`",
                        model.name()
                    ));
                }
            }
        }
        Ok(chosen)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Own(policy) => policy.name(),
            Self::Model(model) => model.name(),
        }
    }

    pub(crate) fn model(self) -> Option<Model> {
        if let Self::Model(model) = self { Some(model) } else { None }
    }

    /// The policy in its tasks' class, which a model does not read.
    pub(crate) fn policy(self) -> Policy {
        if let Self::Own(policy) = self { policy } else { Policy::default() }
    }
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let one = Contender::all().find(|contender| contender.name() == text).map(Self::One);
        one.or((text == "all").then_some(Self::All)).ok_or_else(|| {
            format!(
                "unknown policy `{text}`: choose from {} and all, or in sim also {}",
                Policy::ALL.map(Policy::name).join(", "),
                Model::ALL.map(Model::name).join(", ")
            )
        })
    }
}
