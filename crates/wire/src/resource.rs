//! What a worker has besides slots, such as memory and GPUs, and what a task takes of that.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::bounded::at_most;
use crate::limits::{DEVICE_NAME, DEVICES, RESOURCE_NAME, RESOURCES};

/// The resource whose amount is bytes of memory. A command that takes more is stopped.
pub const MEMORY: &str = "mem";
/// The resource whose devices CUDA and ROCm are told of.
pub const GPUS: &str = "gpus";

/// The units of memory, each with its bytes, the larger first.
const UNITS: [(&str, u64); 9] = [
    ("Ti", 1 << 40),
    ("T", 1_000_000_000_000),
    ("Gi", 1 << 30),
    ("G", 1_000_000_000),
    ("Mi", 1 << 20),
    ("M", 1_000_000),
    ("Ki", 1 << 10),
    ("k", 1000),
    ("K", 1000),
];

/// The fewest bytes of memory that a number without a unit may be. Slurm reads such a number as
/// megabytes, and no process lives in less, so a smaller one is a mistake.
const LEAST_BARE_MEMORY: f64 = (1 << 20) as f64;

/// How much of a resource, in thousandths, so that fractions add up exactly.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Amount(pub u64);

/// One of a worker's resources.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    /// What tasks ask for it by.
    pub name: String,
    /// What there is of it.
    pub supply: Supply,
}

/// What a worker has of one resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Supply {
    /// Any part of it is as good as another.
    Amount(Amount),
    /// Devices, by name. Each counts as 1. A task is told which it has, and a fraction is of one.
    Devices(#[serde(deserialize_with = "at_most::<DEVICES, _, _>")] Vec<String>),
}

/// What each task takes of one resource.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Need {
    /// The resource.
    pub name: String,
    /// How much of it.
    pub amount: Amount,
}

impl Amount {
    /// None.
    pub const ZERO: Self = Self(0);
    /// One unit, or a whole device.
    pub const ONE: Self = Self(1000);
    /// A petabyte, or as many of anything else.
    const MOST: Self = Self(1_000_000_000_000_000_000);
    /// Stands for a number of bytes that was surely meant in a larger unit. Every check refuses it.
    const TOO_LITTLE_MEMORY: Self = Self(u64::MAX - 1);
    const RANGE: &str = "an amount is 0, or from 0.001 to 1000T";

    /// `number`, down to the thousandth. If that is no amount, this is one that every check refuses.
    pub fn of(number: f64) -> Self {
        if number != 0.0 && !(0.001..=Self::MOST.as_f64()).contains(&number) {
            return Self(u64::MAX);
        }
        // The margin keeps 0.29, which is a little less in binary, from becoming 0.289.
        Self(number as u64 * 1000 + (number.fract() * 1000.0 + 1e-6) as u64)
    }

    /// As [`Amount::of`], for a number that a program gives of the resource `name`.
    pub fn of_resource(name: &str, number: f64) -> Self {
        if is_too_little_memory(name, number) { Self::TOO_LITTLE_MEMORY } else { Self::of(number) }
    }

    /// So many whole units.
    pub fn whole(units: u64) -> Self {
        Self(units.saturating_mul(1000)).min(Self::MOST)
    }

    /// The amount in units.
    pub fn as_f64(self) -> f64 {
        (self.0 / 1000) as f64 + (self.0 % 1000) as f64 / 1000.0
    }

    /// It as people would write it of the resource `name`, to about three figures for memory.
    pub fn show(self, name: &str) -> String {
        let units = UNITS.into_iter().filter(|_| name == MEMORY);
        let units = units.filter(|&(_, size)| self >= Self::whole(size));
        let is_exact = |&(_, size): &(&str, u64)| {
            self.0.is_multiple_of(size * 1000) && self.0 / size < 1_000_000
        };
        let is_binary = |(unit, _): &(&str, u64)| unit.ends_with('i');
        match units.clone().find(is_exact).or(units.clone().find(is_binary)) {
            Some((unit, size)) => {
                format!("{}{unit}B", (self.as_f64() / size as f64 * 100.0).round() / 100.0)
            }
            None => self.to_string(),
        }
    }

    fn check(self, name: &str) -> Result<(), String> {
        match self {
            Self::TOO_LITTLE_MEMORY => {
                Err(format!("`{name}` counts bytes, and is at least 1 MiB: for 4 GB, give 4e9"))
            }
            _ if self > Self::MOST => Err(format!("`{name}`: {}", Self::RANGE)),
            _ => Ok(()),
        }
    }

    /// Reads an amount of the resource `name`: `4`, `0.25`, `500MB` or `64GiB`.
    pub fn parse(name: &str, text: &str) -> Result<Self, String> {
        let text = text.trim();
        let digits = text.trim_end_matches(char::is_alphabetic);
        let unit = &text[digits.len()..];
        let Ok(number) = digits.trim_end().parse::<f64>() else {
            return Err(format!("{text:?} is no amount: give one such as 2, 0.25 or 4GiB"));
        };
        if unit.is_empty() && is_too_little_memory(name, number) {
            return Err(format!("{text} of memory needs a unit, such as {text}MiB or {text}GiB"));
        }
        let prefix = match unit {
            // Slurm, Docker and Java all read `400M` of memory as 400 MiB.
            "k" | "K" | "M" | "G" | "T" if name == MEMORY => format!("{}i", unit.to_uppercase()),
            _ => unit.strip_suffix('B').unwrap_or(unit).into(),
        };
        let units = match UNITS.into_iter().find(|&(known, _)| known == prefix) {
            Some((_, size)) => (number * size as f64).round(),
            None if prefix.is_empty() => number,
            None => {
                return Err(format!(
                    "the unit {unit:?} is unknown: use kB, MB, GB, TB, KiB, MiB, GiB or TiB"
                ));
            }
        };
        let amount = Self::of(units);
        if amount > Self::MOST || number < 0.0 { Err(Self::RANGE.into()) } else { Ok(amount) }
    }
}

fn is_too_little_memory(name: &str, bare_number: f64) -> bool {
    name == MEMORY && 0.0 < bare_number && bare_number < LEAST_BARE_MEMORY
}

/// It is exact, and has no unit.
impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimal = format!("{}.{:03}", self.0 / 1000, self.0 % 1000);
        f.write_str(decimal.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl fmt::Debug for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Resource {
    /// A whole number of GPUs becomes devices from 0 up, so that tasks can be told which they have.
    pub fn new(name: String, supply: Supply) -> Self {
        let supply = match supply {
            Supply::Amount(Amount(thousandths))
                if name == GPUS
                    && thousandths.is_multiple_of(1000)
                    && thousandths <= Amount::MOST.0 =>
            {
                let count = (thousandths / 1000).min(DEVICES as u64 + 1);
                Supply::Devices((0..count).map(|number| number.to_string()).collect())
            }
            supply => supply,
        };
        Self { name, supply }
    }

    /// How much of it there is.
    pub fn total(&self) -> Amount {
        match &self.supply {
            Supply::Amount(amount) => *amount,
            Supply::Devices(devices) => Amount::whole(devices.len() as u64),
        }
    }

    /// Checks one worker's against the limits.
    pub fn check_all(resources: &[Self]) -> Result<(), String> {
        check_names(resources.iter().map(|resource| resource.name.as_str()).collect())?;
        let mut count = 0;
        for Self { name, supply } in resources {
            let devices = match supply {
                Supply::Amount(amount) => {
                    amount.check(name)?;
                    if name == GPUS {
                        return Err(format!(
                            "`{GPUS}` are a whole number, or a list such as [0,1]"
                        ));
                    }
                    continue;
                }
                Supply::Devices(_) if name == MEMORY => {
                    return Err(format!("`{MEMORY}` is an amount, such as 64GiB"));
                }
                Supply::Devices(devices) => devices,
            };
            count += devices.len();
            if count > DEVICES {
                return Err(format!("a worker has at most {DEVICES} devices"));
            }
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_./:".contains(c);
            for (index, device) in devices.iter().enumerate() {
                if !(1..=DEVICE_NAME).contains(&device.len()) || !device.chars().all(is_allowed) {
                    return Err(format!(
                        "{device:?} cannot name a device: use up to {DEVICE_NAME} letters, digits and `-_./:`"
                    ));
                } else if devices[..index].contains(device) {
                    return Err(format!("the device `{device}` of `{name}` is listed twice"));
                }
            }
        }
        Ok(())
    }
}

/// `mem=64GiB` or `gpus=[0,1]`. `gpus=2` is the same as that.
impl FromStr for Resource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').ok_or(
            "a resource is NAME=AMOUNT or NAME=[DEVICES], such as mem=64GiB or gpus=[0,1]",
        )?;
        let supply = match value.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(list) if list.trim().is_empty() => Supply::Devices(Vec::new()),
            Some(list) => Supply::Devices(list.split(',').map(|one| one.trim().into()).collect()),
            None => Supply::Amount(Amount::parse(name, value)?),
        };
        let resource = Self::new(name.into(), supply);
        Self::check_all(std::slice::from_ref(&resource)).map(|()| resource)
    }
}

/// It is exact, and reads back the same.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.supply {
            Supply::Amount(amount) if self.name == MEMORY => write!(f, "{MEMORY}={amount}B"),
            Supply::Amount(amount) => write!(f, "{}={amount}", self.name),
            Supply::Devices(devices) => write!(f, "{}=[{}]", self.name, devices.join(",")),
        }
    }
}

impl Need {
    /// So much of the resource `name`, as a program gives it. A check finds any fault.
    pub fn of(name: String, number: f64) -> Self {
        Self { amount: Amount::of_resource(&name, number), name }
    }

    /// Checks one task's against the limits.
    pub fn check_all(needs: &[Self]) -> Result<(), String> {
        check_names(needs.iter().map(|need| need.name.as_str()).collect())?;
        needs.iter().try_for_each(|need| need.amount.check(&need.name))
    }
}

/// `mem=4GiB` or `gpus=0.25`.
impl FromStr for Need {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, amount) =
            text.split_once('=').ok_or("a need is NAME=AMOUNT, such as mem=4GiB or gpus=1")?;
        check_names(vec![name])?;
        Ok(Self { name: name.into(), amount: Amount::parse(name, amount)? })
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name, self.amount.show(&self.name))
    }
}

impl fmt::Debug for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A name becomes part of a variable's, in capitals.
fn check_names(names: Vec<&str>) -> Result<(), String> {
    if names.len() > RESOURCES {
        return Err(format!("there are more than {RESOURCES} resources"));
    }
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    for (index, name) in names.iter().enumerate() {
        if !(1..=RESOURCE_NAME).contains(&name.len()) || !name.chars().all(is_allowed) {
            return Err(format!(
                "{name:?} cannot name a resource: use up to {RESOURCE_NAME} lower-case letters, digits and `_`"
            ));
        } else if *name == "slots" {
            return Err(
                "slots have settings of their own, such as --slots and --slots-per-task".into()
            );
        } else if names[..index].contains(name) {
            return Err(format!("the resource `{name}` is given twice"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_exact_and_show_as_they_were_written() {
        for (text, thousandths) in [
            ("gpus=0.29", 290),
            ("gpus=2.5", 2500),
            ("licences=4000", 4_000_000),
            ("mem=4GB", 4_000_000_000_000),
            ("mem=500MB", 500_000_000_000),
            ("mem=1.5GiB", 1_610_612_736_000),
            ("mem=64GiB", 68_719_476_736_000),
        ] {
            let need: Need = text.parse().unwrap();
            assert_eq!((need.amount.0, need.to_string().as_str()), (thousandths, text));
            assert_eq!(Amount::parse(&need.name, &need.amount.to_string()), Ok(need.amount));
        }
    }

    #[test]
    fn what_cannot_be_right_is_refused_with_the_cause() {
        for (text, cause) in [
            ("mem=4GX", "unit \"GX\" is unknown"),
            ("mem=-1GB", "0, or from"),
            ("mem=1e30", "0, or from"),
            ("mem=4000", "needs a unit, such as 4000MiB"),
            ("mem=0.5", "needs a unit"),
            ("mem=NaN", "no amount"),
            ("mem=", "no amount"),
            ("x=0.0001", "0, or from"),
            ("gpus=[0,1,0]", "listed twice"),
            ("gpus=[0,]", "cannot name a device"),
            ("gpus=[$(x)]", "cannot name a device"),
            ("gpus=1000000", "at most"),
            ("gpus=1.5", "whole number"),
            ("mem=[a]", "is an amount"),
            ("Mem=1", "cannot name a resource"),
            ("slots=2", "--slots"),
            ("mem", "NAME=AMOUNT"),
        ] {
            let refusal = text.parse::<Resource>().unwrap_err();
            assert!(refusal.contains(cause), "{text}: {refusal}");
        }
    }

    #[test]
    fn a_lone_letter_is_a_binary_unit_of_memory_and_a_decimal_one_of_anything_else() {
        for (name, text, units) in [
            ("mem", "400M", 400 << 20),
            ("mem", "4k", 4096),
            ("mem", "400MB", 400_000_000),
            ("mem", "4000B", 4000),
            ("mem", "1073741824", 1 << 30),
            ("mem", "0", 0),
            ("tokens", "4k", 4000),
        ] {
            assert_eq!(Amount::parse(name, text), Ok(Amount::whole(units)), "{name}={text}");
        }
        let small: Resource = "mem=4kB".parse().unwrap();
        assert_eq!(small.to_string().parse(), Ok(small));
    }

    #[test]
    fn a_count_of_gpus_is_a_list() {
        assert_eq!("gpus=2".parse::<Resource>().unwrap().to_string(), "gpus=[0,1]");
    }
}
