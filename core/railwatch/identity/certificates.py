"""The cluster's certificate authority.

Its folder holds its key, the list of revoked subjects, and issued/. That has a file for each certificate,
whose name is the serial number and whose text is the subject. The CRL is computed from the last two.
"""

import contextlib
import datetime
import functools
import ipaddress
import re
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from railwatch.errors import RailwatchError
from railwatch.files.disk import read_text, write_private, write_whole
from railwatch.runtime import revoked
from railwatch.util import names

PublicKey = ec.EllipticCurvePublicKey

# The lifetimes are our choice: nothing renews a certificate until someone runs `railwatch init` again, or
# its pod is replaced.
_AUTHORITY_DAYS = 20 * 365
_MEMBER_DAYS = 5 * 365
_RENEWED_WITHIN_DAYS = 365
# RFC 5280's date for no expiry. Once a CRL has expired, a broker refuses every client.
_NEVER = datetime.datetime(9999, 12, 31, 23, 59, 59, tzinfo=datetime.UTC)


class Authority:
    """Issues and revokes certificates. It loads the CA in a folder, or creates one there."""

    def __init__(self, folder: Path, cluster: str) -> None:
        path = folder / "ca.crt"
        if path.exists() and not (folder / "ca.key").exists():
            raise RailwatchError(f"{folder / 'ca.key'}: the CA's key is missing: restore it from a backup")
        self._key = _key_at(folder / "ca.key")
        if not path.exists():
            name = _name(f"Railwatch CA for {cluster}"[:64])
            builder = _builder(name, name, self._key.public_key(), _AUTHORITY_DAYS, is_authority=True)
            path.write_bytes(
                builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
            )
        self.pem = read_text(path)
        own = certificate_at(path)
        if own is None:
            raise RailwatchError(f"{path}: not a PEM certificate")
        self._certificate = own
        self._issued_folder = folder / "issued"
        self._revoked_path = folder / revoked.FILE_NAME
        self.revoked: list[revoked.Revoked] = []
        if self._revoked_path.exists():
            self.revoked = revoked.parse(read_text(self._revoked_path), self._revoked_path)
        # What `issue` has renewed, and the folders that it has given a key after a revocation.
        self.renewed: list[Path] = []
        self.reissued: list[Path] = []

    @functools.cached_property
    def _issued(self) -> dict[int, str]:
        """Subjects, by serial number."""
        return {
            int(path.name, 16): read_text(path).strip()
            for path in self._issued_folder.glob("*")
            if re.fullmatch("[0-9a-f]+", path.name)
        }

    def nodes(self) -> set[str]:
        """The nodes that have had a certificate, whether or not they still have a folder."""
        return set(filter(names.is_name, (*self._issued.values(), *(entry.holder for entry in self.revoked))))

    def persons(self) -> set[str]:
        """The operators who have had a certificate of their own."""
        subjects = (*self._issued.values(), *(entry.holder for entry in self.revoked))
        return set(filter(None, map(names.person_of, subjects)))

    def is_current(self, folder: Path, holder: str) -> bool:
        """Whether the folder has the holder's key, with a certificate that has not been revoked."""
        held = certificate_at(folder / "tls.crt")
        subject = revoked.current_subject(holder, self.revoked)
        return held is not None and subject_of(held) == subject and (folder / "tls.key").exists()

    def revoke(self, holder: str, folder: Path) -> bool:
        """Retire the holder's subject, and remove its key. Returns whether it had a certificate to revoke."""
        self._record(certificate_at(folder / "tls.crt"))
        subject = revoked.current_subject(holder, self.revoked)
        is_new = subject == holder or subject in self._issued.values()
        # The key goes first, so that no failure leaves it there to be certified again.
        (folder / "tls.key").unlink(missing_ok=True)
        if is_new:
            self.revoked.append(revoked.Revoked(subject, holder))
            write_whole(self._revoked_path, revoked.text_of(self.revoked))
        (folder / "tls.crt").unlink(missing_ok=True)
        return is_new and subject == holder

    def write_crl(self, path: Path) -> None:
        subjects = {entry.subject for entry in self.revoked}
        serials = sorted(serial for serial, subject in self._issued.items() if subject in subjects)
        with contextlib.suppress(FileNotFoundError, ValueError):
            if [entry.serial_number for entry in x509.load_pem_x509_crl(path.read_bytes())] == serials:
                return
        # Dated from the authority's start, so that a broker whose clock is behind accepts it.
        date = self._certificate.not_valid_before_utc
        entries = [x509.RevokedCertificateBuilder(serial, date).build() for serial in serials]
        crl = (
            x509.CertificateRevocationListBuilder(revoked_certificates=entries)
            .issuer_name(self._certificate.subject)
            .last_update(date)
            .next_update(_NEVER)
            .add_extension(x509.CRLNumber(len(serials)), False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False)
            .sign(self._key, hashes.SHA256())
        )
        write_whole(path, crl.public_bytes(serialization.Encoding.PEM).decode())

    def _record(self, certificate: x509.Certificate | None) -> None:
        if certificate and not (path := self._issued_folder / f"{certificate.serial_number:x}").exists():
            self._issued_folder.mkdir(exist_ok=True)
            write_private(path, f"{subject_of(certificate)}\n")
            # One enrollment must not read the record of every other.
            if "_issued" in vars(self):
                self._issued[certificate.serial_number] = subject_of(certificate)

    def issue(self, folder: Path, holder: str, serves_as: str | None) -> bool:
        """Write ca.crt, tls.key and tls.crt, or renew tls.crt. Returns whether the holder is new.

        `serves_as` is the host name of a holder that also runs a server.
        """
        held = certificate_at(folder / "tls.crt")
        self._record(held)
        subject = revoked.current_subject(holder, self.revoked)
        if subject != holder and self._may_have_revoked_key(held, subject):
            (folder / "tls.key").unlink(missing_ok=True)
            self.reissued.append(folder)
        is_new = not (folder / "tls.key").exists()
        if not is_new:
            if (folder / "ca.crt").exists() and held and is_far_from_expiry(held):
                return False
            self.renewed.append(folder / "tls.crt")
        certificate = self.certify(
            holder, public_key_at(folder / "tls.key"), [serves_as] if serves_as else []
        )
        (folder / "ca.crt").write_text(self.pem)
        (folder / "tls.crt").write_text(certificate)
        return is_new and subject == holder

    def certify(self, holder: str, key: PublicKey, hosts: Sequence[str]) -> str:
        """A certificate with the holder's current subject, as PEM. With `hosts`, it is also a server's."""
        subject = _name(revoked.current_subject(holder, self.revoked))
        builder = _builder(subject, self._certificate.subject, key, _MEMBER_DAYS, is_authority=False)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH, *([ExtendedKeyUsageOID.SERVER_AUTH] if hosts else [])]
        builder = builder.add_extension(issuer, False).add_extension(x509.ExtendedKeyUsage(uses), False)
        if hosts:
            builder = builder.add_extension(x509.SubjectAlternativeName(map(_host, hosts)), False)
        certificate = builder.sign(self._key, hashes.SHA256())
        self._record(certificate)
        return certificate.public_bytes(serialization.Encoding.PEM).decode()

    def _may_have_revoked_key(self, held: x509.Certificate | None, subject: str) -> bool:
        """Whether the folder's key may be a revoked one, as after a restore from a backup."""
        if held:
            return subject_of(held) != subject
        return subject not in self._issued.values()


def subject_of(certificate: x509.Certificate) -> str:
    found = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    return str(found[0].value) if found else ""


def certificate_at(path: Path) -> x509.Certificate | None:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def is_far_from_expiry(certificate: x509.Certificate) -> bool:
    return (certificate.not_valid_after_utc - datetime.datetime.now(datetime.UTC)).days > _RENEWED_WITHIN_DAYS


def is_usable(
    certificate: x509.Certificate, authority: x509.Certificate, key_path: Path, hosts: Sequence[str]
) -> bool:
    """Whether that CA issued it, for that key and at least those hosts, and it has not expired."""
    try:
        certificate.verify_directly_issued_by(authority)
        named = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (InvalidSignature, ValueError, TypeError, x509.ExtensionNotFound):
        return False
    return (
        certificate.not_valid_after_utc > datetime.datetime.now(datetime.UTC)
        and certificate.public_key() == public_key_at(key_path)
        and all(_host(host) in named for host in hosts)
    )


def request_for(key_path: Path) -> str:
    """A signing request, as PEM. It has no name, because the authority would not believe one."""
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    return builder.sign(_key_at(key_path), hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def key_in_request(pem: bytes) -> PublicKey:
    """The key that a signing request proves its sender to have. Nothing else in the request is read."""
    with contextlib.suppress(ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        request = x509.load_pem_x509_csr(pem)
        key = request.public_key()
        is_p256 = isinstance(key, PublicKey) and isinstance(key.curve, ec.SECP256R1)
        if is_p256 and request.is_signature_valid:
            return cast(PublicKey, key)
    raise RailwatchError("the request must be a PEM certificate signing request, signed by its P-256 key")


def public_key_at(path: Path) -> PublicKey:
    """It makes the key if there is none."""
    return _key_at(path).public_key()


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
    subject: x509.Name, issuer: x509.Name, key: PublicKey, days: int, is_authority: bool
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
        .public_key(key)
        .serial_number(x509.random_serial_number())
        # A node's clock may be behind.
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=0 if is_authority else None), True)
        .add_extension(usage, True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), False)
    )
