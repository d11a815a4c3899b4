"""The cluster's certificate authority."""

import datetime
import ipaddress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from railwatch.errors import RailwatchError
from railwatch.files import read_text, write_private

_AUTHORITY_DAYS = 20 * 365
_MEMBER_DAYS = 5 * 365
_RENEWED_WITHIN_DAYS = 365


class Authority:
    def __init__(self, folder: Path, cluster: str) -> None:
        """Loads the authority in the folder, or makes one there."""
        path = folder / "ca.crt"
        if path.exists() and not (folder / "ca.key").exists():
            raise RailwatchError(f"{folder / 'ca.key'}: missing, so no certificate can be issued")
        self._key = _key_at(folder / "ca.key")
        if not path.exists():
            name = _name(f"Railwatch CA for {cluster}"[:64])
            builder = _builder(name, name, self._key, _AUTHORITY_DAYS, is_authority=True)
            path.write_bytes(
                builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
            )
        self.pem, self.renewed = read_text(path), list[Path]()
        try:
            self._subject = x509.load_pem_x509_certificate(self.pem.encode()).subject
        except ValueError:
            raise RailwatchError(f"{path}: not a PEM certificate") from None

    def issue(self, folder: Path, subject: str, serves_as: str | None) -> bool:
        """Give the folder ca.crt, tls.key and tls.crt, or renew the last. Returns whether it had no key."""
        is_new = not (folder / "tls.key").exists()
        if not is_new and (folder / "ca.crt").exists() and _lasts(folder / "tls.crt"):
            return False
        self.renewed += [folder / "tls.crt"] * (not is_new)
        builder = _builder(
            _name(subject), self._subject, _key_at(folder / "tls.key"), _MEMBER_DAYS, is_authority=False
        )
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH, *([ExtendedKeyUsageOID.SERVER_AUTH] if serves_as else [])]
        builder = builder.add_extension(issuer, False).add_extension(x509.ExtendedKeyUsage(uses), False)
        if serves_as:
            builder = builder.add_extension(x509.SubjectAlternativeName([_host(serves_as)]), False)
        certificate = builder.sign(self._key, hashes.SHA256())
        (folder / "ca.crt").write_text(self.pem)
        (folder / "tls.crt").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
        return is_new


def _lasts(path: Path) -> bool:
    try:
        until = x509.load_pem_x509_certificate(path.read_bytes()).not_valid_after_utc
    except (FileNotFoundError, ValueError):
        return False
    return (until - datetime.datetime.now(datetime.UTC)).days > _RENEWED_WITHIN_DAYS


def _key_at(path: Path) -> ec.EllipticCurvePrivateKey:
    """A key that exists is never replaced."""
    if not path.exists():
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        write_private(path, ec.generate_private_key(ec.SECP256R1()).private_bytes(*form).decode())
    try:
        key = serialization.load_pem_private_key(read_text(path).encode(), None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise RailwatchError(f"{path}: not a key that `railwatch init` wrote")
    return key


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: int, is_authority: bool
) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        # A node's clock may be behind.
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=0 if is_authority else None), True)
        .add_extension(usage, True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
    )
