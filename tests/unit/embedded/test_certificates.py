import ssl
import stat
from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from trainshed import tls
from trainshed.domain.errors import TrainshedError
from trainshed.embedded import certificates


@pytest.fixture
def own(tmp_path):
    return certificates.own(tmp_path / "tls", ["10.0.0.5"])


def shake_hands(certificate, client_context):
    """In memory, as inside a proxy's own TLS."""
    server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_context.load_cert_chain(certificate.path, certificate.key_path)
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_context.wrap_bio(down, up, server_hostname="10.0.0.5")
    for end in (client, server_context.wrap_bio(up, down, server_side=True)):
        with pytest.raises(ssl.SSLWantReadError):
            end.do_handshake()
    client.do_handshake()
    return client.getpeercert(binary_form=True)


def test_its_own_certificate_is_kept_and_its_key_is_private(own, tmp_path):
    assert certificates.own(tmp_path / "tls", ["10.0.0.6"]) == own
    assert (stat.S_IMODE(own.key_path.stat().st_mode), own.vouched_name) == (0o600, None)


def test_it_is_trusted_by_its_pin_or_as_a_file_and_by_no_other_pin(own):
    assert tls.fingerprint(shake_hands(own, tls.pinned_context(own.fingerprint))) == own.fingerprint
    assert shake_hands(own, ssl.create_default_context(cafile=own.path))
    with pytest.raises(ssl.SSLCertVerificationError, match="pins"):
        shake_hands(own, tls.pinned_context("0" * 64))


def test_one_from_an_authority_goes_by_its_name(own):
    key = serialization.load_pem_private_key(own.key_path.read_bytes(), None)
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("authority", "service"))
    names = x509.SubjectAlternativeName([x509.DNSName("*.example.com"), x509.DNSName("train.example.com")])
    now = datetime.now(UTC)
    issued = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now, now).add_extension(
        names, False
    )
    own.path.write_bytes(issued.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
    assert certificates.given(own.path, own.key_path).vouched_name == "train.example.com"


def test_files_that_do_not_go_together_are_refused(own, tmp_path):
    other = certificates.own(tmp_path / "other", [])
    for pair in ((own.path, other.key_path), (own.key_path, own.path), (own.path, tmp_path / "absent")):
        with pytest.raises(TrainshedError, match="a certificate and its key"):
            certificates.given(*pair)
    with pytest.raises(TrainshedError, match="both"):
        certificates.given(own.path, None)
