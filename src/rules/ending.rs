//! How the life of a Kafka client ends, and with which exit code.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Asked to stop, or the end was reached.
    Clean,
    Fatal,
    /// Nothing was consumed.
    BadConfig,
    /// Stopped at a poison record.
    Halted,
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Clean => 0,
            Self::Fatal => 1,
            Self::BadConfig => 2,
            Self::Halted => 3,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exit(Exit),
    /// Go on with a new Kafka client.
    Renew,
}

impl Ending {
    /// Any exit overrules a renewal, and the first failure overrules all else.
    pub fn then(self, later: Self) -> Self {
        match (self, later) {
            (Self::Renew | Self::Exit(Exit::Clean), Self::Exit(_)) => later,
            _ => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ending_only_gets_graver_and_the_first_failure_stands() {
        let [clean, fatal, halted] = [Exit::Clean, Exit::Fatal, Exit::Halted].map(Ending::Exit);
        for (first, later, expected) in [
            (Ending::Renew, clean, clean),
            (clean, Ending::Renew, clean),
            (clean, halted, halted),
            (halted, clean, halted),
            (halted, fatal, halted),
            (fatal, halted, fatal),
        ] {
            assert_eq!(first.then(later), expected, "{first:?}, then {later:?}");
        }
    }

    #[test]
    fn the_exit_codes_are_those_of_the_manual() {
        let exits = [Exit::Clean, Exit::Fatal, Exit::BadConfig, Exit::Halted];
        assert_eq!(exits.map(Exit::code), [0, 1, 2, 3]);
    }
}
