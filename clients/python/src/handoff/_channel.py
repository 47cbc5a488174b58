"""Opens channels: addresses, TLS and bearer tokens."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

StrPath = str | os.PathLike[str]

_OPTIONS = [
    # An event carries a whole output or blueprint, which the server has already bounded.
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2_000),
    # Pings reveal a connection that died without a word.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
]


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files: the authority to trust instead of the usual ones, and the identity for mutual TLS."""

    ca: StrPath | None = None
    certificate: StrPath | None = None
    key: StrPath | None = None

    def __post_init__(self) -> None:
        if (self.certificate is None) != (self.key is None):
            raise ValueError("a client certificate and its key go together: give both or neither")


def sync_channel(address: str | None, token: str | None, tls: Tls | None) -> grpc.Channel:
    target, credentials = _target(address, tls)
    if credentials is None:
        channel = grpc.insecure_channel(target, _OPTIONS)
    else:
        channel = grpc.secure_channel(target, credentials, _OPTIONS)
    header = _authorization(token)
    return grpc.intercept_channel(channel, _SyncBearer(header)) if header else channel


def async_channel(address: str | None, token: str | None, tls: Tls | None) -> grpc.aio.Channel:
    target, credentials = _target(address, tls)
    header = _authorization(token)
    # An asyncio channel uses each interceptor for one kind of call only.
    bearers: list[Any] = [kind(header) for kind in (_UnaryBearer, _DownloadBearer, _StreamBearer) if header]
    if credentials is None:
        return grpc.aio.insecure_channel(target, _OPTIONS, interceptors=bearers)
    return grpc.aio.secure_channel(target, credentials, _OPTIONS, interceptors=bearers)


def _target(address: str | None, tls: Tls | None) -> tuple[str, grpc.ChannelCredentials | None]:
    address = (address or os.environ.get("HANDOFF_SERVER") or "127.0.0.1:50051").strip()
    target = address.removeprefix("https://").removeprefix("http://").rstrip("/")
    if tls is None and not address.startswith("https://"):
        return target, None
    tls = tls or Tls()
    ca, key, certificate = (Path(path).read_bytes() if path else None for path in (tls.ca, tls.key, tls.certificate))
    return target, grpc.ssl_channel_credentials(ca, key, certificate)


def _authorization(token: str | None) -> str | None:
    token = (os.environ.get("HANDOFF_TOKEN", "") if token is None else token).strip()
    return f"Bearer {token}" if token else None


class _Bearer:
    """gRPC's own call credentials need TLS, which in a mesh is the sidecar's job."""

    def __init__(self, header: str) -> None:
        self._header = ("authorization", header)

    def _call(self, *call: Any, **_: Any) -> Any:
        continuation, details, request = call
        return continuation(details._replace(metadata=[*(details.metadata or ()), self._header]), request)

    async def _call_async(self, *call: Any, **_: Any) -> Any:
        continuation, details, request = call
        metadata = grpc.aio.Metadata(*(details.metadata or ()), self._header)
        return await continuation(details._replace(metadata=metadata), request)


class _SyncBearer(
    _Bearer, grpc.UnaryUnaryClientInterceptor, grpc.UnaryStreamClientInterceptor, grpc.StreamStreamClientInterceptor
):
    intercept_unary_unary = intercept_unary_stream = intercept_stream_stream = _Bearer._call


class _UnaryBearer(_Bearer, grpc.aio.UnaryUnaryClientInterceptor):
    intercept_unary_unary = _Bearer._call_async


class _DownloadBearer(_Bearer, grpc.aio.UnaryStreamClientInterceptor):
    intercept_unary_stream = _Bearer._call_async


class _StreamBearer(_Bearer, grpc.aio.StreamStreamClientInterceptor):
    intercept_stream_stream = _Bearer._call_async
