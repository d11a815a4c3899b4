"""Whether this view's certificate may act. The agents and the monitor decide; this only says so earlier."""

from railwatch.config import TlsConfig
from railwatch.util import names

READ_ONLY = "This needs an operator's certificate, and this view has a viewer's, which can only look."


def is_read_only(tls: TlsConfig) -> bool:
    """A certificate that cannot be read is reported when the view connects."""
    if not tls.cert:
        return False
    # Imported here, so that a view with no certificate starts sooner.
    from railwatch.identity import certificates

    try:
        certificate = certificates.certificate_at(tls.cert)
    except OSError:
        return False
    return certificate is not None and names.role_of(certificates.subject_of(certificate)) == names.VIEWER
