"""Builds the project's Dockerfile without a registry: on a base from mmdebstrap, with wheels from pip."""

import fcntl
import hashlib
import shutil
import subprocess
import sys

from tests.support import needs

REPOSITORY = "localhost/railwatch"
TAG = "test"
NAME = f"{REPOSITORY}:{TAG}"
# The pod sandbox's own image. It only has to sleep.
PAUSE = "localhost/pause:test"
_BASE = "localhost/bookworm:test"
_CACHE = needs.CACHE / "railwatch-image"


def build(folder):
    """Writes both images as archives, and returns their paths. Unchanged layers come from the cache."""
    _CACHE.mkdir(parents=True, exist_ok=True)
    with (_CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        present = _buildah("images", "--format", "{{.Name}}:{{.Tag}}").split()
        if _BASE not in present:
            _build_base()
        if PAUSE not in present:
            _build_pause()
        options = ["--layers", "--pull-never", "--isolation=chroot", f"--volume={_wheels()}:/wheels:ro"]
        _buildah("build", *options, f"--build-arg=BASE={_BASE}", "--tag", NAME, needs.REPOSITORY)
        archives = {name: folder / f"image-{number}.tar" for number, name in enumerate((PAUSE, NAME))}
        for name, path in archives.items():
            _buildah("push", "--quiet", name, f"docker-archive:{path}:{name}")
    return list(archives.values())


def _buildah(*words):
    store = ["--root", _CACHE / "store", "--runroot", _CACHE / "run", "--storage-driver", "overlay"]
    done = subprocess.run([needs.program("buildah"), *store, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout.strip()


def _build_base():
    root = _CACHE / "base"
    shutil.rmtree(root, ignore_errors=True)
    slim = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "locale", "man")]
    subprocess.run(
        [needs.program("mmdebstrap"), "--quiet", "--variant=apt", *slim, "bookworm", root], check=True
    )
    # Only this machine's pip is known to reach an index, so the image's pip gets its wheels from that one.
    (root / "etc/pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
    _commit(_BASE, root, "/")
    shutil.rmtree(root)


def _build_pause():
    _commit(PAUSE, needs.program("busybox"), "/sleep", "--entrypoint", '["/sleep", "2147483647"]')


def _commit(name, source, destination, *settings):
    container = _buildah("from", "scratch")
    _buildah("copy", container, source, destination)
    _buildah("config", "--env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", *settings, container)
    _buildah("commit", "--rm", container, name)


def _wheels():
    folder = _CACHE / "wheels"
    constraints = needs.REPOSITORY / "constraints.txt"
    marker = folder / hashlib.sha256(constraints.read_bytes()).hexdigest()
    if not marker.exists():
        for_image = ["--python-version", "3.11", "--only-binary", ":all:", "--constraint", constraints]
        wanted = [f"{needs.REPOSITORY}[kubernetes]", "hatchling"]
        subprocess.run(
            [sys.executable, "-m", "pip", "-qq", "download", *for_image, "-d", folder, *wanted], check=True
        )
        marker.touch()
    return folder
