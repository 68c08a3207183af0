"""Keys and certificates for the clients' tests, made by the openssl program."""

import subprocess
from pathlib import Path

SERVER_NAME = "warpfold.test"


def make_certificates(folder: Path) -> None:
    """Writes NAME.pem and NAME.key for two authorities and for what they sign.

    `ca` signs `server`, which is good for 127.0.0.1 and SERVER_NAME, and `client`. `other-ca` signs
    `stranger`. There are also `locked.key`, with a passphrase, and `ca.der`.
    """

    def openssl(*arguments: str) -> None:
        subprocess.run(["openssl", *arguments], cwd=folder, check=True, capture_output=True)

    def issue(name: str, *flags: str) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        openssl("req", "-x509", "-days", "2", "-subj", f"/CN={name}", *key, *files, *flags)

    def signed_by(ca: str) -> list[str]:
        return ["-CA", f"{ca}.pem", "-CAkey", f"{ca}.key", "-addext", "basicConstraints=CA:FALSE"]

    issue("ca")
    issue("other-ca")
    issue("server", *signed_by("ca"), "-addext", f"subjectAltName=IP:127.0.0.1,DNS:{SERVER_NAME}")
    issue("client", *signed_by("ca"))
    issue("stranger", *signed_by("other-ca"))
    openssl("pkey", "-in", "client.key", "-aes128", "-passout", "pass:word", "-out", "locked.key")
    openssl("x509", "-in", "ca.pem", "-outform", "DER", "-out", "ca.der")
