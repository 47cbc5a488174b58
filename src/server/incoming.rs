//! Accepts connections, with or without TLS.

use std::{io, time::Duration};

use futures::{Stream, StreamExt, stream};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig, server::TlsStream};

use super::rotating::Rotating;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const HANDSHAKES_AT_ONCE: usize = 1024;

pub fn plain(listener: TcpListener) -> impl Stream<Item = io::Result<TcpStream>> {
    stream::unfold(listener, async |listener| {
        let accepted = listener.accept().await.and_then(|(socket, _)| socket.set_nodelay(true).map(|()| socket));
        if let Err(error) = &accepted {
            // Out of descriptors, accepting again at once would spin.
            tracing::warn!(%error, "cannot accept a connection");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Some((accepted, listener))
    })
}

/// Each connection gets the certificate that is current when it arrives.
pub fn secured(
    listener: TcpListener,
    config: Rotating<ServerConfig>,
) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
    let handshake = move |socket: io::Result<TcpStream>| {
        let acceptor = TlsAcceptor::from(config.current());
        async move {
            let secured = tokio::time::timeout(HANDSHAKE_TIME, acceptor.accept(socket?)).await?;
            secured.inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed"))
        }
    };
    plain(listener).map(handshake).buffer_unordered(HANDSHAKES_AT_ONCE)
}
