//! A fault-injecting TCP proxy for tests, with seeded rules.
//!
//! ```
//! use flakeline_faults::{Proxy, Rule};
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//! use tokio::net::{TcpListener, TcpStream};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> std::io::Result<()> {
//! let server = TcpListener::bind("127.0.0.1:0").await?;
//! let proxy = Proxy::start(server.local_addr()?, 7, [Rule::reset().first(1)])?;
//!
//! let mut client = TcpStream::connect(proxy.address()).await?;
//! client.write_all(b"hello").await?;
//! assert_eq!(client.read_u8().await.unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
//! assert_eq!(proxy.fired("reset"), Some(1));
//! # Ok(())
//! # }
//! ```
//!
//! [`Proxy`] and [`Rule`] are the public API. The hidden modules are the fault engine of the `flakeline` binary, which
//! pins this crate's exact version.

#[doc(hidden)]
pub mod address;
#[doc(hidden)]
pub mod destination;
#[doc(hidden)]
pub mod dns;
#[doc(hidden)]
pub mod draw;
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod forward;
#[doc(hidden)]
pub mod keys;
#[doc(hidden)]
pub mod kinds;
#[doc(hidden)]
pub mod listen;
#[doc(hidden)]
pub mod namespace;
#[doc(hidden)]
pub mod pattern;
#[doc(hidden)]
pub mod relay;
#[doc(hidden)]
pub mod rule;
#[doc(hidden)]
pub mod step;
#[doc(hidden)]
pub mod switchboard;
#[doc(hidden)]
pub mod symptom;
#[doc(hidden)]
pub mod syn_filter;
mod sys;
#[doc(hidden)]
pub mod threads;
#[doc(hidden)]
pub mod wildcard;

mod proxy;

pub use self::proxy::{Proxy, Rule};
