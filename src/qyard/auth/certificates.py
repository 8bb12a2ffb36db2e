"""Making certificates. Keys and certificates pass in and out as PEM."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from qyard.model.errors import QyardError

HOST_DAYS = 730
_AUTHORITY_DAYS = 50 * 365
_BACKDATING = timedelta(days=2)
"""So that a wrong clock is reported as such, and not as a certificate from the future."""
_PEM = serialization.Encoding.PEM


def new_key_pair() -> tuple[bytes, bytes]:
    """The private key and the public one."""
    key = ec.generate_private_key(ec.SECP256R1())
    private = key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    public = key.public_key().public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    return private, public


def new_authority(name: str) -> tuple[bytes, bytes]:
    """A private key, and a certificate that it signed for itself."""
    private, public = new_key_pair()
    usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
    builder = _builder(name, _name(name), public, _AUTHORITY_DAYS)
    builder = builder.add_extension(x509.BasicConstraints(True, 0), critical=True)
    return private, _signed(builder.add_extension(usage, critical=True), private)


def derived_identity(seed: bytes) -> bytes:
    """A key and its own certificate, the same for all who know these 32 bytes."""
    key, name = ed25519.Ed25519PrivateKey.from_private_bytes(seed), _name("qyard delivery")
    ever = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *ever)
    private = key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private + builder.sign(key, None).public_bytes(_PEM)


def issue(
    authority: bytes, authority_key: bytes, name: str, public: bytes, *, server: bool
) -> bytes:
    """A host's certificate cannot serve, so no host can pose as the server."""
    issuer = x509.load_pem_x509_certificate(authority)
    purpose = ExtendedKeyUsageOID.SERVER_AUTH if server else ExtendedKeyUsageOID.CLIENT_AUTH
    builder = _builder(name, issuer.subject, public, _AUTHORITY_DAYS if server else HOST_DAYS)
    builder = builder.add_extension(x509.ExtendedKeyUsage([purpose]), critical=True)
    return _signed(builder, authority_key)


def expiry(certificate: bytes) -> float:
    try:
        return x509.load_pem_x509_certificate(certificate).not_valid_after_utc.timestamp()
    except ValueError:
        raise QyardError("this host's certificate is damaged") from None


def _name(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _builder(name: str, issuer: x509.Name, public: bytes, days: int) -> x509.CertificateBuilder:
    try:
        key = serialization.load_pem_public_key(public)
    except ValueError:
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise QyardError("what was sent is not an elliptic-curve public key")
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer,
        _name(name),
        key,
        x509.random_serial_number(),
        now - _BACKDATING,
        now + timedelta(days),
    )


def _signed(builder: x509.CertificateBuilder, private: bytes) -> bytes:
    key = serialization.load_pem_private_key(private, None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return builder.sign(key, hashes.SHA256()).public_bytes(_PEM)
