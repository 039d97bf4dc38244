"""Builds Crane's C into crane/lib. Everything else about the package is in pyproject.toml."""

import hashlib
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Command, Distribution, setup
from setuptools.command.build import build

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT))

from crane.api.generate import generate  # noqa: E402
from crane.selfcheck import programs  # noqa: E402

GENERATED = "build/generated"
PROGRAMS = Path("tests/programs")
CORE = [
    "crane/base/*.c",
    "crane/wire/codec.c",
    "crane/wire/transport/ring.c",
    "crane/wire/transport/spin.c",
    "crane/wire/channel.c",
    "crane/wire/transport/local.c",
    f"{GENERATED}/layouts.c",
]
LIBRARY = ["-shared", "-Wl,-Bsymbolic,-z,defs,-z,nodelete,--gc-sections"]
# Static and hidden: crane/wire/bridge/tls.h says why.
OPENSSL = ["-l:libssl.a", "-l:libcrypto.a", "-Wl,--exclude-libs,ALL"]

# Each product's sources, and how it is linked.
PRODUCTS = {
    "libcrane-shim.so": (
        [*CORE, "shim/**/*.c", f"{GENERATED}/dispatch.c"],
        [*LIBRARY, f"-Wl,--version-script={GENERATED}/shim.map"],
    ),
    "libcrane-executor.so": ([*CORE, "proxy/executor/**/*.c"], LIBRARY),
    "libcrane-wire.so": ([*CORE, "crane/wire/blocking.c"], LIBRARY),
    "libcrane-bridge.so": (
        [*CORE, "crane/wire/bridge/*.c"],
        [*LIBRARY, "-lzmq", *OPENSSL],
    ),
    "libcrane-preload.so": (["crane/preload.c"], LIBRARY),
    "signal-witness": (["crane/witness.c"], []),
    "crane-calls": (["crane/bench/calls.c"], []),
    "libcrane-simulated.so": (["crane/bench/simulated.c"], LIBRARY),
    "libcrane-copies.so": (["crane/bench/copies.c"], LIBRARY),
    "crane-floors": (
        [
            *CORE,
            *(f"crane/wire/bridge/{n}.c" for n in ("curve", "endpoint", "tls")),
            "crane/bench/floors.c",
        ],
        ["-Wl,--gc-sections", "-lzmq", *OPENSSL],
    ),
}

HEADERS = {
    "CL/cl_icd.h": "opencl-c-headers",
    "xxhash.h": "libxxhash-dev",
    "openssl/ssl.h": "libssl-dev",
    "zmq.h": "libzmq3-dev",
    "msgpack.h": "libmsgpack-c-dev (on Debian 12, libmsgpack-dev)",
}


def words(variable, default=""):
    return shlex.split(os.environ.get(variable, default))


def succeeds(command, text=""):
    try:
        return not subprocess.run(command, input=text, text=True, capture_output=True).returncode
    except FileNotFoundError:
        return False


class Compiler:
    def __init__(self):
        self.link = [*words("CC", "cc"), "-O2", "-g", "-pthread", *words("CFLAGS")]
        self.compile = [
            *self.link,
            *words("CPPFLAGS"),
            "-std=gnu11",
            "-fPIC",
            "-ffunction-sections",
        ]
        self.compile += ["-fno-semantic-interposition", "-I.", f"-I{GENERATED}", "-D_GNU_SOURCE"]
        self.compile += ["-DCL_TARGET_OPENCL_VERSION=300", "-Wall", "-Wextra"]
        # Whatever an initializer leaves out is meant to be zero.
        self.compile += ["-Wno-missing-field-initializers"]
        self.compile += ["-Werror"] if os.environ.get("CRANE_WERROR") else []
        self.check_prerequisites()
        digest = hashlib.sha256(repr(self.compile).encode()).hexdigest()[:12]
        self.objects = Path("build/objects", digest)
        self.headers_changed = max(
            path.stat().st_mtime
            for folder in ("crane/base", "crane/wire", "shim", "proxy", GENERATED)
            for path in Path(folder).rglob("*.h")
        )

    def check_prerequisites(self):
        if not succeeds([self.link[0], "--version"]):
            raise SystemExit("Crane needs a C compiler. Install the package build-essential.")
        for header, package in HEADERS.items():
            if not succeeds([*self.compile, "-E", "-xc", "-"], f"#include <{header}>"):
                raise SystemExit(f"Crane needs the header {header}. Install the package {package}.")
        # The library was renamed in version 6.
        probe = [*self.link, *words("LDFLAGS"), "-shared", "-xc", "-", "-o", os.devnull]
        self.libraries = ["-lmsgpack-c" if succeeds([*probe, "-lmsgpack-c"]) else "-lmsgpackc"]
        # Some distributions build OpenSSL with these, and the linker drops them where it is not.
        self.libraries += [each for each in ("-lz", "-lzstd") if succeeds([*probe, each])]

    def build_object(self, source):
        target = self.objects / source.with_suffix(".o")
        if target.exists() and target.stat().st_mtime > max(
            source.stat().st_mtime, self.headers_changed
        ):
            return target
        target.parent.mkdir(parents=True, exist_ok=True)
        # The shim's exports are chosen by its version script, the others' in their source.
        is_shim = source.parts[0] == "shim" or source.name == "dispatch.c"
        hidden = [] if is_shim else ["-fvisibility=hidden"]
        run([*self.compile, *hidden, "-c", source, "-o", target])
        return target

    def build_product(self, target, patterns, flags):
        sources = sorted(path for pattern in patterns for path in Path().glob(pattern))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(self.build_object, sources))
        # Running apps have the old file mapped, so it is replaced and never written into.
        fresh = target.with_name(f".{target.name}")
        libraries = [*words("LDFLAGS"), "-Wl,--as-needed", *flags, *self.libraries, "-ldl"]
        run([*self.link, *objects, "-o", fresh, *libraries])
        fresh.replace(target)

    def build_selftest(self, folder):
        """The programs include none of Crane's headers, so each is rebuilt only for its own."""
        folder.mkdir(exist_ok=True)
        flags = [*self.link, *words("CPPFLAGS"), "-std=gnu11", "-O1", "-g0"]
        loader, helpers = self.objects / "libOpenCL.so.1", self.objects / "check.o"
        shared = [*PROGRAMS.glob("check.[ch]"), Path(GENERATED, "loader_stub.c")]

        def build(target, source, *more):
            newest = max(path.stat().st_mtime for path in [source, *shared])
            if not target.exists() or target.stat().st_mtime <= newest:
                run([*flags, source, *more, "-o", target])

        build(loader, shared[-1], "-shared", "-fPIC", f"-Wl,-soname,{loader.name}")
        build(helpers, PROGRAMS / "check.c", "-c")
        libraries = [helpers, loader, *words("LDFLAGS"), "-ldl", "-lm"]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            names = [*programs.FINITE, programs.LIVE]
            list(pool.map(lambda n: build(folder / n, PROGRAMS / f"{n}.c", *libraries), names))


def run(command):
    if subprocess.run(command).returncode:
        raise SystemExit(f"This failed: {shlex.join(map(str, command))}")


def embed_kernel(source):
    text = ", ".join(map(str, source.read_bytes() + b"\0"))
    header = f"static const char {source.stem}_cl[] = {{{text}}};\n"
    path = Path(GENERATED, f"{source.name}.h")
    if not path.exists() or path.read_text() != header:
        path.write_text(header)


def write_bindings(folder):
    """Parsing C takes cffi a tenth of a second, which no worker should spend on starting."""
    import cffi

    lines = Path("crane/wire/bindings.h").read_text().splitlines()
    ffi = cffi.FFI()
    ffi.cdef("struct bytes { const char *data; size_t size; };")
    ffi.cdef("struct buffer { char *data; size_t size, capacity; bool failed; };")
    ffi.cdef("\n".join(line for line in lines if not line.startswith("#")))
    ffi.set_source("bindings", None)
    ffi.compile(tmpdir=str(folder))


class BuildNative(Command):
    description = "build the C parts"
    user_options = [("into=", None, "the folder to build into")]  # noqa: RUF012
    editable_mode = False

    def initialize_options(self):
        self.into = None

    def finalize_options(self):
        in_place = self.editable_mode or "build_native" in self.distribution.commands
        base = "." if in_place else self.get_finalized_command("build").build_lib
        self.into = Path(self.into or Path(base, "crane", "lib"))

    def run(self):
        folder = Path("crane/lib") if self.editable_mode else self.into
        folder.mkdir(parents=True, exist_ok=True)
        generate(Path(GENERATED))
        embed_kernel(Path("proxy/executor/migration/fingerprint.cl"))
        compiler = Compiler()
        for name, (patterns, flags) in PRODUCTS.items():
            compiler.build_product(folder / name, patterns, flags)
        compiler.build_selftest(folder / "selftest")
        write_bindings(folder)


class Build(build):
    sub_commands = [*build.sub_commands, ("build_native", None)]  # noqa: RUF012


class PlatformDistribution(Distribution):
    def has_ext_modules(self):
        return True


setup(cmdclass={"build": Build, "build_native": BuildNative}, distclass=PlatformDistribution)
