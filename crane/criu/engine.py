"""Running CRIU, and making sense of its failures."""

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from crane.base import paths
from crane.base.errors import CraneError, printable
from crane.proxy.spawn import python_command

# A job's control groups are those of wherever it runs now, such as a new Slurm job.
_OPTIONS = (
    "--manage-cgroups=ignore",
    "--file-locks",
    "-v2",
    *["--unprivileged"] * bool(os.geteuid()),
)
_HARMLESS = re.compile("net: Unexpected error|RLIMIT_NOFILE for self")
"""Without root, CRIU logs these as errors and goes on."""
_REMEDIES = {
    "has bad size": "A file that the job has open has changed since. Put it back as it was.",
    "Can't open file": "Every file that the job has open or mapped must be at the same path here.",
    "inet|tcp": "The job may hold no network connection at a checkpoint.",
    "unix": "The job may hold no socket to a process outside it at a checkpoint.",
    "FPU|CPU": "This machine's CPU must have the features of the one that the job was saved on.",
    "map_files|shmem|ghost": "Without root, the job may map no anonymous shared memory, and no "
    "file that has been deleted.",
    "tty": "The job may hold no terminal open.",
    "": "Crane needs CRIU 4.1 or later, on a kernel with CONFIG_CHECKPOINT_RESTORE. "
    "`crane doctor` tries it out.",
}


def find() -> str:
    path = shutil.which("criu") or shutil.which("criu", path="/usr/local/sbin:/usr/sbin:/sbin")
    if not path:
        raise CraneError(
            "checkpoints need CRIU, which is not on the PATH. Install version 4.1 or later."
        )
    return os.path.abspath(path)


def _run(command: Sequence[str], doing: str) -> None:
    """It has its own session and signal mask, so that only its own faults can cut it short."""
    with tempfile.TemporaryFile() as log:
        streams = [(os.POSIX_SPAWN_DUP2, log.fileno(), fd) for fd in (1, 2)]
        try:
            pid = os.posix_spawnp(
                command[0], [*command], os.environ, file_actions=streams, setsid=True, setsigmask=()
            )
        except OSError as error:
            raise CraneError(f"cannot run {command[0]}: {error.strerror}. Install it.") from error
        if not os.waitpid(pid, 0)[1]:
            return
        log.seek(0)
        text = log.read()
    kept = f"{paths.state()}/criu.log"
    paths.write_file(kept, text)
    lines = text.decode(errors="replace").splitlines()
    lines = [line for line in lines if not _HARMLESS.search(line)]
    errors = [line[line.index("Error") :] for line in lines if "Error" in line] or lines[-1:]
    cause = "; ".join(re.sub(r"^Error \(.*?\): ", "", line) for line in errors[:3])
    remedy = next(remedy for sign, remedy in _REMEDIES.items() if re.search(sign, cause))
    raise CraneError(f"CRIU could not {doing}: {printable(cause)}.\n{remedy} Its log is {kept}.")


def dump(criu: str, pid: int, images: Path, stop: bool, init: int | None = None) -> None:
    """It never ends the job. `init` is that of the job's namespaces, if it has any."""
    enter = python_command("crane.criu.namespaces", str(init)) if init else []
    after = "--leave-stopped" if stop else "--leave-running"
    options = [f"--tree={pid}", f"--images-dir={images}", "--ghost-limit=1G", after]
    _run([*enter, criu, "dump", *options, *_OPTIONS], "save the job")


def restore(criu: str, images: Path, pipes: dict[int, str]) -> None:
    """`pipes` says which of our descriptors replaces which of the job's pipes."""
    inherited = [f"--inherit-fd=fd[{fd}]:{name}" for fd, name in pipes.items()]
    # The checkpoint may be on a file system that cannot be written.
    options = [f"--images-dir={images}", f"--work-dir={paths.runtime('machine')}"]
    _run(
        [criu, "restore", "--restore-detached", *options, *inherited, *_OPTIONS], "restore the job"
    )
