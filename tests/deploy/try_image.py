"""./dev try-image [TARGET...]: runs the Dockerfile's steps, then its images, without an engine.

Each stage is a folder under build/image. A debootstrap root of this host's release stands in for
each base image, and this host's micromamba for the one in its image. The server runs as the image's
user and as process 1, on a read-only root, in a network namespace that has nothing but loopback.
"""

import json
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from dockerfile import ROOT, Stage, read_context, read_stages

WORK = ROOT / "build/image"
STAGES = read_stages()
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PATIENCE = 120  # Seconds.

# Mounts vanish, and processes end, with these namespaces.
UNSHARE = ["unshare", "--mount", "--pid", "--kill-child"]


def say(text: str) -> None:
    print(f"\n== {text}", flush=True)


def expect(condition: bool, text: str) -> None:
    if not condition:
        sys.exit(f"try-image: it is not so that {text}")
    print(f"ok: {text}", flush=True)


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cp", "--archive", "--no-target-directory", source, target], check=True)


@dataclass
class Root:
    path: Path
    shell: list[str] = field(default_factory=lambda: ["/bin/sh", "-c"])
    folder: str = "/"
    user: str = "0:0"

    def __truediv__(self, inside: str) -> Path:
        return self.path / os.path.join(self.folder, inside).lstrip("/")

    def enter(self, command: list[str], variables: dict[str, str]) -> list[str]:
        settings = [f"{name}={value}" for name, value in ({"PATH": PATH} | variables).items()]
        env = ["env", "--ignore-environment", f"--chdir={self.folder}", *settings]
        return ["chroot", f"--userspec={self.user}", str(self.path), *env, *command]

    def mounted(self, binds: dict[str, Path], command: list[str], *first: str) -> list[str]:
        """A command line for a new mount namespace. `first` are lines of shell."""
        lines = [["mount", "-t", "proc", "proc", str(self / "/proc")]]
        lines.append(["mount", "--rbind", "/dev", str(self / "/dev")])
        for target, source in binds.items():
            lines.append(["mount", "--mkdir", "--bind", "-r", str(source), str(self / target)])
        script = [*first, *map(shlex.join, lines), "exec " + shlex.join(command)]
        return ["sh", "-ec", "\n".join(script)]


class Builder:
    def __init__(self) -> None:
        self._built = {"micromamba": Root(WORK / "stages/micromamba")}
        if not (micromamba := shutil.which("micromamba")):
            sys.exit("try-image: install micromamba, which stands in for the one in its image")
        copy(Path(micromamba).resolve(), self._built["micromamba"] / "/bin/micromamba")

    def root(self, name: str) -> Root:
        if name not in self._built:
            self._built[name] = self._build(name) if name in STAGES else self._bootstrap()
        return self._built[name]

    def _bootstrap(self) -> Root:
        base, partial = WORK / "base", WORK / "stages/base"
        if not base.exists():
            release = platform.freedesktop_os_release()["VERSION_CODENAME"]
            components = (
                "main,universe" if platform.freedesktop_os_release()["ID"] == "ubuntu" else "main"
            )
            say(f"Bootstrapping {release}")
            flags = ["--variant=minbase", f"--components={components}"]
            subprocess.run([*UNSHARE, "debootstrap", *flags, release, partial], check=True)
            # Behind a proxy with an authority of its own, downloads need that authority too.
            if (authorities := Path("/usr/local/share/ca-certificates")).is_dir():
                copy(authorities, Root(partial) / str(authorities))
            partial.rename(base)
        return Root(base)

    def _build(self, name: str) -> Root:
        base = self.root(STAGES[name].base)
        root = replace(base, path=WORK / "stages" / name)
        copy(base.path, root.path)
        for keyword, text in STAGES[name].steps:
            say(f"{name}: {keyword} {' '.join(text.split())}")
            if keyword == "RUN":
                self._run(root, text)
            elif keyword == "COPY":
                self._copy(root, *text.split())
            elif keyword == "SHELL":
                root.shell = json.loads(text)
            elif keyword == "WORKDIR":
                root.folder = text
                (root / text).mkdir(parents=True, exist_ok=True)
            elif keyword == "USER":
                root.user = text
            elif keyword not in ("ENV", "EXPOSE", "HEALTHCHECK", "ENTRYPOINT"):
                sys.exit(f"try-image: {keyword} is not supported")
        return root

    def _run(self, root: Root, text: str) -> None:
        binds = {}
        while mount := re.match(r"--mount=type=bind,from=(\S+),source=(\S+),target=(\S+)\s+", text):
            binds[mount[3]] = self.root(mount[1]) / mount[2]
            text = text[mount.end() :]
        command = root.mounted(binds, root.enter([*root.shell, text], {}))
        subprocess.run([*UNSHARE, *command], check=True, stdin=subprocess.DEVNULL)

    def _copy(self, root: Root, *words: str) -> None:
        *flags, source, target = words
        if flags:
            [flag] = flags
            origin = self.root(flag.removeprefix("--from=")) / source
            copy(origin, root / target / origin.name)
        elif source == ".":
            for path in read_context():
                copy(ROOT / path, root / target / path)
        else:
            let_through = any(Path(source).is_relative_to(path) for path in read_context())
            expect(let_through, f".dockerignore lets the folder {source} through")
            copy(ROOT / source, root / target)


class Container:
    """Runs the image's entry point, with some variables of its own."""

    def __init__(self, root: Root, stage: Stage, **variables: str) -> None:
        self._root = root
        self._variables = stage.environment() | variables
        read_only = shlex.join(["mount", "--bind", "-r", str(root.path), str(root.path)])
        entry = root.enter(stage.entry_point(), self._variables)
        command = root.mounted({}, entry, "ip link set lo up", read_only)
        self._log = WORK / "server.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen([*UNSHARE, "--net", *command], stderr=log)

    def __enter__(self) -> "Container":
        return self

    def __exit__(self, *_: object) -> None:
        # A change of user clears the signal with which unshare would end its child.
        if self.process.poll() is None:
            task = Path(f"/proc/{self.process.pid}/task/{self.process.pid}")
            for child in (task / "children").read_text().split():
                os.kill(int(child), signal.SIGKILL)
        self.process.wait()
        print(self._log.read_text(), end="")

    def wait_for(self, words: str) -> None:
        give_up = time.monotonic() + PATIENCE
        while self.process.poll() is None and time.monotonic() < give_up:
            if words in self._log.read_text():
                break
            time.sleep(0.1)
        expect(words in self._log.read_text(), f"the server logs '{words}'")

    def execute(self, *command: str) -> subprocess.CompletedProcess[str]:
        namespaces = Path(f"/proc/{self.process.pid}/ns")
        join = [f"--net={namespaces}/net", f"--mount={namespaces}/mnt"]
        join.append(f"--pid={namespaces}/pid_for_children")
        entered = self._root.enter(list(command), self._variables)
        print("$", shlex.join(command), flush=True)
        done = subprocess.run(
            ["nsenter", *join, *entered], text=True, capture_output=True, timeout=PATIENCE
        )
        print(done.stderr, end="")
        return done


def try_image(root: Root, target: str) -> None:
    stage = STAGES[target]
    say(f"{target}: without credentials")
    with Container(root, stage, WARPFOLD_DEVICE="cpu") as container:
        container.wait_for("--allow-unauthenticated")
        expect(container.process.wait(PATIENCE) != 0, "it refuses to start")

    (root / "/run/tokens").write_text(os.urandom(32).hex())
    (root / "/run/tokens").chmod(0o644)
    tokens = {"WARPFOLD_TOKEN_FILE": "/run/tokens"}
    if target == "cuda":
        say("cuda: without a driver")
        with Container(root, stage, **tokens) as container:
            container.wait_for("libcuda")
            expect(container.process.wait(PATIENCE) != 0, "it refuses to start")

    say(f"{target}: with a token, on the CPU")
    with Container(root, stage, WARPFOLD_DEVICE="cpu", **tokens) as container:
        container.wait_for("listening on")
        run = container.execute
        owner = run("stat", "--format=%u:%g", "/proc/1").stdout.strip()
        expect(owner == root.user != "0:0", f"it runs as {root.user}")
        expect("Read-only" in run("touch", "/tmp/file").stderr, "its root is read-only")
        expect(run(*stage.health_check()).returncode == 0, "the health check passes")
        expect("42" in run("warpfold", "reduce", "sum", "[20,22]").stdout, "20 + 22 is 42")
        explained = run(
            "warpfold", "explain", "var", "f32[4096,4096]", "--arch=sm_90", "--listing=ptx"
        )
        if target == "cuda":
            expect(".target sm_90" in explained.stdout, "NVRTC compiles a kernel for sm_90")
        else:
            expect("cannot use NVRTC" in explained.stderr, "it has no NVRTC")
        paths = ["/usr/bin/warpfold-server", "/usr/include/warpfold/v1/service.proto"]
        expect(run("ls", "-L", *paths).returncode == 0, "its files are also under /usr")
        owner = run("stat", "--format=%u:%g", "/var/lib/warpfold").stdout.strip()
        expect(owner == root.user, "its user owns the place for a volume")
        loaded = re.findall(r"\S+/libgrpc\S+", run("cat", "/proc/1/maps").stdout)
        folders = {os.path.dirname(path) for path in loaded}
        expect(folders == {"/opt/warpfold/lib"}, "it uses the release's gRPC")
        run("sh", "-c", "kill 1")
        expect(container.process.wait(PATIENCE) == 0, "SIGTERM stops it cleanly")


def main(targets: list[str]) -> None:
    if not set(targets) <= {"cpu", "cuda"}:
        sys.exit("try-image: the targets are cpu and cuda")
    if os.geteuid() != 0:
        sys.exit("try-image: chroot needs root")
    if (WORK / "stages").exists():
        shutil.rmtree(WORK / "stages")
    (WORK / "stages").mkdir(parents=True)
    builder = Builder()
    for target in targets:
        try_image(builder.root(target), target)
    say(f"Passed: {' '.join(targets)}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["cpu", "cuda"])
