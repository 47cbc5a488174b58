//! Accepts connections and deals them out, with or without TLS.

use std::{io, net, time::Duration};

use futures::{Stream, StreamExt};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::mpsc,
};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig, server::TlsStream};
use tokio_stream::wrappers::ReceiverStream;

use super::rotating::Rotating;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const HANDSHAKES_ON_A_CORE: usize = 1024;
const WAITING_FOR_A_CORE: usize = 128;

pub type Inlet = mpsc::Sender<net::TcpStream>;

/// A socket belongs to the runtime that takes it from the stream.
pub fn queue() -> (Inlet, impl Stream<Item = io::Result<TcpStream>>) {
    let (inlet, sockets) = mpsc::channel(WAITING_FOR_A_CORE);
    (inlet, ReceiverStream::new(sockets).map(TcpStream::from_std))
}

/// Gives the connections to the inlets in turn, for ever.
pub async fn deal(listener: TcpListener, inlets: Vec<Inlet>) {
    for inlet in inlets.iter().cycle() {
        match listener.accept().await.and_then(|(socket, _)| socket.set_nodelay(true).and_then(|()| socket.into_std()))
        {
            Ok(socket) => drop(inlet.send(socket).await),
            Err(error) => {
                // Out of descriptors, accepting again at once would spin.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Each connection gets the certificate that is current when it arrives.
pub fn secured(
    sockets: impl Stream<Item = io::Result<TcpStream>>,
    config: Rotating<ServerConfig>,
) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
    let handshake = move |socket: io::Result<TcpStream>| {
        let acceptor = TlsAcceptor::from(config.current());
        async move {
            let secured = tokio::time::timeout(HANDSHAKE_TIME, acceptor.accept(socket?)).await?;
            secured.inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed"))
        }
    };
    sockets.map(handshake).buffer_unordered(HANDSHAKES_ON_A_CORE)
}
