//! The hosts that a command makes by dialling them. Each is named after a machine and a port: `localhost:6379`.

/// The machine in the names of the destinations at 127.0.0.1 and ::1.
pub const LOCALHOST: &str = "localhost";

/// Whose server is at a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// The command started it.
    Command,
    Outside,
}

/// The other ways in which a rule may name a destination: without its port, and `localhost` by an address.
pub(crate) fn aliases(name: &str) -> Vec<String> {
    let Some((machine, port)) = name.rsplit_once(':') else { return Vec::new() };
    let machines = if machine == LOCALHOST { vec![machine, "127.0.0.1", "[::1]"] } else { vec![machine] };
    let spell = |machine: &str| [format!("{machine}:{port}"), machine.trim_matches(['[', ']']).to_owned()];
    machines.into_iter().flat_map(spell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_answers_to_its_machine_and_its_addresses() {
        let all = ["localhost:80", "localhost", "127.0.0.1:80", "127.0.0.1", "[::1]:80", "::1"];
        assert_eq!(aliases("localhost:80"), all);
        assert_eq!(aliases("[fd00::5]:80"), ["[fd00::5]:80", "fd00::5"]);
        assert!(aliases("eu.api.test").is_empty());
    }
}
