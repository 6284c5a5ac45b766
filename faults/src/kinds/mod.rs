//! What can go wrong, named for the effect that a client sees. Each family of faults has a file with its settings,
//! their keys in a scenario, and its [`Properties`].
//!
//! Only the code that carries a fault out matches on it, and never with a catch-all, so the compiler names each such
//! place when a fault is added. All other code asks for a property.

mod connect;
mod cut;
mod dns;
mod down;
mod idle;
mod kind;
mod lifetime;
mod mtu;
mod protocol;
mod shaping;

pub use self::connect::Connect;
pub use self::cut::{Cut, Interruption, Stage};
pub use self::dns::{Dns, Reply};
pub use self::down::Down;
pub use self::idle::{Expiry, Idle};
use self::kind::Kind;
pub use self::kind::{HostFeature, Needs, Point, Properties};
pub use self::lifetime::Lifetime;
pub use self::mtu::Mtu;
pub use self::protocol::{CertificateProblem, Protocol};
pub use self::shaping::{Direction, Shape, Shaping, Valve};
use crate::keys::Keys;

macro_rules! families {
    ($($family:ident),*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Fault {
            $($family($family),)*
        }

        impl Fault {
            /// One fault of each kind that a scenario can name, for [`Fault::keys`] to fill in.
            pub fn blanks() -> impl Iterator<Item = Self> {
                std::iter::empty()$(.chain($family::blanks().into_iter().map(Self::$family)))*
            }

            /// Declares the keys that this kind of fault has in a scenario.
            pub fn keys(&mut self, keys: &mut dyn Keys) {
                match self {
                    $(Self::$family(fault) => fault.keys(keys),)*
                }
            }

            pub fn properties(&self) -> Properties {
                match self {
                    $(Self::$family(fault) => fault.properties(),)*
                }
            }
        }
    };
}

families!(Connect, Down, Cut, Shaping, Idle, Lifetime, Mtu, Dns, Protocol);

impl Fault {
    /// The fault's `kind` in a scenario. It is for people to read; code asks for a property.
    pub fn kind(&self) -> &'static str {
        self.properties().kind
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_kinds_share_a_name() {
        let names: std::collections::HashSet<_> = Fault::blanks().map(|fault| fault.kind()).collect();
        assert_eq!(names.len(), Fault::blanks().count());
    }
}
