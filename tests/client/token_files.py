"""Token files that every client must read in the same way."""

TOKEN = "s3cret.t0k#en/+=="
_RAW = TOKEN.encode()

USABLE = [
    _RAW,
    _RAW + b"\n",
    b"\xef\xbb\xbf" + _RAW + b"\r\n",
    b"\xef\xbb\xbf# Caf\xe9 staff\r\n\r\n  " + _RAW + b" \t\r\nsecond\r\n",
    _RAW + b"\tfull  # Made in May.\n",
    _RAW + b" read-only",
    _RAW + b" name=ci read-only namespace=search resident=10GiB",
]

# Each with some words of its error.
UNUSABLE = {
    b"": "it has no token",
    b"# " + _RAW: "it has no token",
    b"\nBearer " + _RAW: "line 2: it must be TOKEN,",
    _RAW + b" readonly": "line 1: it must be TOKEN,",
    f"\N{LEFT DOUBLE QUOTATION MARK}{TOKEN}".encode(): "line 1: a token must be",
    _RAW + b"\0": "line 1: a token must be",
    _RAW * 300: "1 to 4096",
    TOKEN.encode("utf-16"): "in a UTF-8 file",
    _RAW + b"\n" * (4 << 20): "larger than 4 MiB",
}
