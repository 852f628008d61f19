//! Connections without a launcher: a server listens on a socket address, and clients send it
//! connection requests.
//!
//! The greetings prove the shared secret. The client then sends its request, and the server its
//! reply. The socket goes on as the TCP connection, unless the two can share memory. Where both
//! have verbs, rdmacm can stand in for the socket.

mod client;
mod polling;
mod relay;
mod request;
mod server;
mod state;

pub use request::ConnectionRequest;
pub use state::{Accepted, Listeners, Reply};
