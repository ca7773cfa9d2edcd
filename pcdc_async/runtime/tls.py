"""TLS for a handler's HTTP client."""

import ssl
from pathlib import Path

from pcdc_async.api.errors import SetupError


def tls_context(ca: Path | None) -> ssl.SSLContext:
    """It trusts the certificates in the file `ca`, or else those of the system."""
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise SetupError(f"cannot load tls_ca {ca}: {error}") from None
    # From Python 3.13 the default refuses a CA that a plain `openssl req -x509` has made.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
