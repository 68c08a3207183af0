"""Tokens and TLS settings, and the files that hold them. No error or repr shows a secret."""

import codecs
import itertools
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import grpc

File = str | os.PathLike[str]

_LARGEST_FILE = 4 << 20
_TOKEN = re.compile(r"[!-~]{1,4096}")  # All of a call's headers must fit gRPC's 8 KiB.
_SETTING = re.compile(rb"[a-z]+=.+")
_TOKEN_RULE = "a token must be 1 to 4096 printable ASCII characters, without spaces"
_TLS_FILES = ("ca_file", "client_cert_file", "client_key_file")
# The keys are gRPC's own words, and the first that is found counts. The TLS library's words differ
# between libraries and releases, and are left for the person to read.
_TLS_ADVICE = {
    "not in peer certificate": "the server's certificate is for another name",
    "hostname verification": "the server's certificate is for another name",
    "empty address list": "a TLS file is damaged, or the client key is not its certificate's",
    "handshake failed": (
        "the server does not use TLS, or its certificate is out of date or not from a trusted CA"
    ),
}


@dataclass(frozen=True, kw_only=True)
class Tls:
    """How to connect by TLS. The files are PEM.

    Attributes:
        ca_file: Who may sign the server's certificate. By default, gRPC's public authorities.
        client_cert_file: With `client_key_file`, for a server that demands mutual TLS.
        server_name: What the server's certificate must name. By default, the address's host.
    """

    ca_file: File | None = None
    client_cert_file: File | None = None
    client_key_file: File | None = None
    server_name: str | None = None

    def __post_init__(self) -> None:
        if (self.client_cert_file is None) != (self.client_key_file is None):
            raise ValueError("give both client_cert_file and client_key_file, or neither")
        for name in _TLS_FILES:
            object.__setattr__(self, name, _absolute(name, getattr(self, name)))


@dataclass(frozen=True)
class Credentials:
    """Means the same in any process: the environment is applied, and the paths are absolute."""

    token: str | None = field(repr=False)
    token_file: str | None
    tls: Tls | None

    @classmethod
    def of(
        cls, token: str | None, token_file: File | None, tls: Tls | bool | None
    ) -> "Credentials":
        """From a caller's arguments, with the command line's variables for those left out."""
        if token is None:
            token_file = _variable("TOKEN_FILE") if token_file is None else token_file
        elif token_file is not None:
            raise ValueError("give token or token_file, not both")
        elif not isinstance(token, str):
            raise TypeError(f"token is a str, not {type(token).__name__}")
        elif not _TOKEN.fullmatch(token := token.strip()):
            raise ValueError(_TOKEN_RULE)

        if tls is None:
            tls = _tls_from_environment()
        elif isinstance(tls, bool):
            tls = Tls() if tls else None
        elif not isinstance(tls, Tls):
            raise TypeError(f"tls is a bool or a warpfold.Tls, not {type(tls).__name__}")
        return cls(token, _absolute("token_file", token_file), tls)

    def files(self) -> list[File]:
        tls_files = [getattr(self.tls, name) for name in _TLS_FILES] if self.tls else []
        return [path for path in (self.token_file, *tls_files) if path is not None]

    def metadata(self) -> tuple[tuple[str, str], ...] | None:
        """A plain header, since gRPC's call credentials refuse a plaintext channel."""
        token = self.token
        if self.token_file is not None:
            token = _load("the token file", self.token_file, _first_token).decode()
        return None if token is None else (("authorization", f"Bearer {token}"),)

    def channel_opener(
        self, address: str, options: list[tuple[str, int | str]]
    ) -> Callable[[], grpc.Channel]:
        """Reads the files now, and not for each channel."""
        if self.tls is None:
            return lambda: grpc.insecure_channel(address, options)
        if self.tls.server_name:
            options = [*options, ("grpc.ssl_target_name_override", self.tls.server_name)]
        ca, key, certificate = self.tls.ca_file, self.tls.client_key_file, self.tls.client_cert_file
        pem = grpc.ssl_channel_credentials(
            _load("the CA file", ca, _certificates) if ca else None,
            _load("the client key file", key, _private_key) if key else None,
            _load("the client certificate file", certificate, _certificates)
            if certificate
            else None,
        )
        return lambda: grpc.secure_channel(address, pem, options)

    def handshake_advice(self, failure: str) -> str | None:
        """What to look at, if TLS or the lack of it may be why gRPC could not connect."""
        text = failure.lower()
        hung_up = re.search("failed to connect.*(socket closed|connection reset|broken pipe)", text)
        if self.tls is None:
            return "the server hung up, and may need TLS" if hung_up else None
        if hung_up and self.tls.client_cert_file:
            return "the server hung up, and may not trust the client certificate"
        if hung_up:
            return "the server hung up, and may need a client certificate"
        return next((advice for words, advice in _TLS_ADVICE.items() if words in text), None)


def _variable(name: str) -> str | None:
    return os.environ.get(f"WARPFOLD_{name}") or None


def _tls_from_environment() -> Tls | None:
    tls = Tls(
        ca_file=_variable("TLS_CA"),
        client_cert_file=_variable("TLS_CLIENT_CERT"),
        client_key_file=_variable("TLS_CLIENT_KEY"),
        server_name=_variable("TLS_SERVER_NAME"),
    )
    asked = (_variable("TLS") or "0").lower() not in ("0", "false", "no", "off")
    return tls if asked or tls != Tls() else None


def _absolute(name: str, path: File | None) -> str | None:
    if path is None:
        return None
    text = os.fsdecode(path)
    if not text or "-----BEGIN" in text:
        raise ValueError(f"{name} must be a path, not {'PEM text' if text else 'empty'}")
    return os.path.join(os.getcwd(), text)


def _load(kind: str, path: File, parse: Callable[[bytes], bytes]) -> bytes:
    with open(path, "rb") as file:
        text = file.read(_LARGEST_FILE + 1)
    try:
        if len(text) > _LARGEST_FILE:
            raise ValueError("it is larger than 4 MiB")
        return parse(text.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        raise ValueError(f"{kind} {path!r}: {error}") from None


def _first_token(text: bytes) -> bytes:
    for number, line in enumerate(text.split(b"\n"), 1):
        words = list(itertools.takewhile(lambda word: not word.startswith(b"#"), line.split()))
        if not words:
            continue
        # Settings such as name=ci are for the server, whose own file this may be.
        access = [word for word in words[1:] if not _SETTING.fullmatch(word)]
        if access not in ([], [b"full"], [b"read-only"]):
            raise ValueError(f"line {number}: it must be TOKEN, TOKEN full or TOKEN read-only")
        if not _TOKEN.fullmatch(words[0].decode("latin-1")):
            raise ValueError(f"line {number}: {_TOKEN_RULE}, in a UTF-8 file")
        return words[0]
    raise ValueError("it has no token")


def _certificates(text: bytes) -> bytes:
    if b"-----END CERTIFICATE-----" not in text:
        raise ValueError("it has no certificate in PEM form")
    return text


def _private_key(text: bytes) -> bytes:
    if b"BEGIN ENCRYPTED" in text or b"4,ENCRYPTED" in text:
        raise ValueError("the key has a passphrase; `openssl pkey` writes a copy without one")
    if b"PRIVATE KEY-----" not in text:
        raise ValueError("it has no private key in PEM form")
    return text
