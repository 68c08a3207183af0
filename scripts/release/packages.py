"""Installs the conda-forge packages that pins.txt names, in build/tools/release.

With --update, it takes the newest packages that WANTED allows instead, and rewrites pins.txt.
"""

import argparse
import json
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PINS = ROOT / "scripts/release/pins.txt"
PREFIX = ROOT / "build/tools/release"
BUILD = ROOT / "build/release"
LICENSES = PREFIX / "package-licenses"  # A folder for each package.

# Later builds of SQLite either link ICU, which is large, or cannot be installed beside it.
WANTED = """
    cmake gxx_linux-64=14 ninja patchelf pkg-config sysroot_linux-64=2.28
    cli11 isa-l jemalloc libabseil libgrpc>=1.83 libprotobuf libzip llvmdev=22 nlohmann_json
    openssl prometheus-cpp tbb-devel zlib zstd cuda-cudart-dev=13.0 cuda-nvrtc-dev=13.0
    libsqlite=3.53.4=h0737f62_102
    cuda-nvcc-impl=13.0 gmock gtest libboost-devel rapidcheck
"""  # The tools; the product's libraries; on the last line, what only the tests need.

HEADER = """\
# Every conda-forge package that the release, the images and the GPU bundle are built from, as
# NAME=VERSION=BUILD and its SHA-256. `./dev release pins` writes this file.
"""


@dataclass(frozen=True)
class Package:
    name: str
    pin: str  # Its line in pins.txt.
    license: str
    files: list[str]  # Relative to PREFIX.
    download: Path  # Its unpacked copy in micromamba's cache.


def installed_packages() -> list[Package]:
    records = [json.loads(path.read_text()) for path in PREFIX.glob("conda-meta/*.json")]
    return [
        Package(
            record["name"],
            "{name}={version}={build} {sha256}".format_map(record),
            record["license"],
            record["files"],
            Path(record["extracted_package_dir"]),
        )
        for record in sorted(records, key=lambda record: record["name"])
    ]


def read_pins() -> list[str]:
    return [line for line in PINS.read_text().splitlines() if not line.startswith("#")]


def check_pins(pins: list[str], packages: list[Package]) -> None:
    """micromamba checks a download against the channel's digest, which must also be the pin's."""
    if differing := set(pins) ^ {package.pin for package in packages}:
        sys.exit(
            "release: the installed packages differ from the pins:\n" + "\n".join(sorted(differing))
        )


def keep_licenses(package: Package) -> None:
    """Most packages leave their licences in the cache, which may be emptied before a release."""
    folder = LICENSES / package.name
    folder.mkdir(parents=True)
    if (texts := package.download / "info/licenses").is_dir():
        shutil.copytree(texts, folder, dirs_exist_ok=True)
    for file in package.files:
        if file.startswith("share/licenses/"):
            shutil.copy(PREFIX / file, folder)
    # SQLite is in the public domain, and says so only in the comment that opens its header.
    if package.name == "libsqlite":
        notice, end, _ = (PREFIX / "include/sqlite3.h").read_text().partition("*/\n")
        (folder / "NOTICE").write_text(notice + end)


def install(specs: list[str]) -> list[Package]:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        sys.exit("release: the pinned packages are for Linux on x86-64")
    if not shutil.which("micromamba"):
        sys.exit("release: install micromamba, which fetches the pinned packages")
    print(f"\n== Installing the release's packages in {PREFIX}", file=sys.stderr)
    # Ninja would not notice new headers, since a package's files keep their old dates.
    for folder in (PREFIX, BUILD):
        if folder.exists():
            shutil.rmtree(folder)
    channel = ["--override-channels", "--channel", "conda-forge"]
    command = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(PREFIX), *channel]
    if subprocess.run([*command, *specs], stdout=sys.stderr).returncode != 0:
        sys.exit("release: micromamba could not install the packages")
    packages = installed_packages()
    for package in packages:
        keep_licenses(package)
    return packages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true")
    # This copy is made last, so it also shows that the installation finished.
    copy = PREFIX / PINS.name
    if parser.parse_args().update:
        packages = install(WANTED.split())
        PINS.write_text(HEADER + "".join(f"{package.pin}\n" for package in packages))
    elif not copy.exists() or copy.read_text() != PINS.read_text():
        pins = read_pins()
        check_pins(pins, install([pin.split()[0] for pin in pins]))
    shutil.copy(PINS, copy)


if __name__ == "__main__":
    main()
