"""The server's certificate. It is checked at start, and read again when its files change."""

import logging
import ssl
from datetime import UTC, datetime
from os.path import expanduser
from pathlib import Path
from typing import NoReturn

from cryptography import x509
from openbox_core.errors import OpenBoxConfigError

log = logging.getLogger("openbox_governance")


class Certificate:
    """`context` is for new connections. Those that are open keep the certificate that they began with."""

    def __init__(self, certificate: str, key: str) -> None:
        self._files = {"--tls-cert": Path(expanduser(certificate)), "--tls-key": Path(expanduser(key))}
        self._tried = self._seen = self._stamps()
        # When the files that were last tried become valid, if they were too early.
        self._begins: datetime | None = None
        self.context, self.expires = self._load()

    def renew(self) -> None:
        """Take up files that have changed and then lain still since the last call, as the two are written in turn."""
        before, self._seen = self._seen, self._stamps()
        has_begun = self._begins is not None and self._begins <= datetime.now(UTC)
        if self._seen != before or (self._seen == self._tried and not has_begun):
            return
        self._tried, self._begins = self._seen, None
        try:
            self.context, self.expires = self._load()
        except OpenBoxConfigError as fault:
            log.warning("The changed certificate was not loaded, and the old one stays in use: %s", fault)

    def _stamps(self) -> list[object]:
        return [_stamp(path) for path in self._files.values()]

    def _load(self) -> tuple[ssl.SSLContext, datetime]:
        certificate, key = self._files.values()
        chain, _ = (_read(flag, path) for flag, path in self._files.items())
        try:
            first = x509.load_pem_x509_certificates(chain)[0]
            # OpenSSL reads less than that does, and its fault below would not say which file it is about.
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(certificate)
        except (OSError, ValueError, x509.InvalidVersion):
            raise OpenBoxConfigError(
                f"--tls-cert {certificate} holds no certificate that can be read. "
                "Give a PEM file, which has the line -----BEGIN CERTIFICATE-----."
            ) from None
        begins, expires = first.not_valid_before_utc, first.not_valid_after_utc
        if not begins <= (now := datetime.now(UTC)) < expires:
            self._begins = begins if now < begins else None
            raise OpenBoxConfigError(
                f"--tls-cert {certificate} is valid only from {begins:%Y-%m-%d %H:%M} to {expires:%Y-%m-%d %H:%M} UTC. "
                "Renew it, or set this machine's clock."
            )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(certificate, key, self._refuse_password)
        except OSError as fault:
            raise OpenBoxConfigError(self._why_not(getattr(fault, "reason", None))) from None
        return context, expires

    def _why_not(self, reason: str | None) -> str:
        certificate, key = self._files.values()
        if reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            return (
                f"--tls-key {key} is not the key of the first certificate in --tls-cert {certificate}. "
                "Give the matching key, and put the server's own certificate first."
            )
        if reason and reason.endswith(("TOO_SMALL", "TOO_WEAK")):
            return f"--tls-cert {certificate} is too weak for OpenSSL ({reason}). Make a new key and certificate."
        return f"--tls-key {key} holds no key that can be read. Give a PEM file with the certificate's private key."

    def _refuse_password(self) -> NoReturn:
        """Without this, OpenSSL would ask at the terminal, and a service would hang."""
        raise OpenBoxConfigError(
            f"--tls-key {self._files['--tls-key']} is locked with a password. Give a copy that has none, "
            "which `openssl pkey -in LOCKED -out COPY` makes."
        )


def certificate_from(certificate: str | None, key: str | None) -> Certificate | None:
    """By the two flags. One that is empty, as from an unset variable, must not mean plain HTTP."""
    if certificate is None and key is None:
        return None
    if not (certificate and key):
        missing = "--tls-key" if certificate else "--tls-cert"
        raise OpenBoxConfigError(
            f"TLS needs a file for {missing} too. If one file has both parts, give it to both flags."
        )
    return Certificate(certificate, key)


def _read(flag: str, path: Path) -> bytes:
    try:
        if path.is_fifo():
            raise OpenBoxConfigError(f"{flag} {path} is a pipe, which can be read only once. Give a file.")
        return path.read_bytes()
    except OSError as fault:
        if "-----BEGIN" in str(path):
            raise OpenBoxConfigError(f"{flag} takes the path of a file, and not its text.") from None
        raise OpenBoxConfigError(f"{flag} {path} cannot be read: {fault.strerror}. Check the path.") from None


def _stamp(path: Path) -> object:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_ctime_ns
