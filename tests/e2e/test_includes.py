"""A flattened source must preprocess without its headers as the original does with them."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.drivers import INTEL, POCL
from tests.harness import ROOT, sampled
from tests.prerequisites import require_installed

# Usage: driver OPTIONS [NAME TEXT]... < SOURCE. Prints both results, with a NUL between them.
# With STARVE set, it first makes each allocation of the call fail in turn.
DRIVER = r"""
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include "shim/cl/includes/includes.h"

static long countdown = -1;

#define WRAP(name, parameters, arguments) \
    void *__real_##name parameters; \
    void *__wrap_##name parameters { return countdown-- ? __real_##name arguments : NULL; }
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(strdup, (const char *text), (text))
WRAP(strndup, (const char *text, size_t length), (text, length))

int main(int argc, char **argv)
{
    char *source = malloc(1 << 22), *flat, *options;
    size_t length = fread(source, 1, 1 << 22, stdin), count = argc / 2 - 1;
    source = realloc(source, length + !length); /* unterminated, so that ASan sees an overrun */
    struct embedded_header headers[8];
    for (size_t i = 0; i < count; i++)
        headers[i] = (struct embedded_header){argv[2 + 2 * i], argv[3 + 2 * i]};

    bool done;
    long allowed = 0;
    do {
        countdown = getenv("STARVE") ? allowed++ : 1L << 40;
        done = inline_includes(source, length, argv[1], headers, count, &flat, &options);
        assert(done ? countdown >= 0 : !flat && !options);
    } while (countdown < 0);

    if (done)
        printf("%s%c%s", flat, 0, options);
    free(source), free(flat), free(options);
    return done ? 0 : 3;
}
"""


class OverLimit(Exception):
    pass


def preprocess(source: str, flags: list[str], folder: Path) -> list[str] | None:
    """The tokens, or None if the source does not preprocess."""
    quiet = [] if "-Werror" in flags else ["-w"]
    command = ["clang", "-cc1", "-xcl", "-E", "-P", *quiet, *flags, "-idirafter", ".", "-"]
    done = subprocess.run(command, input=source.encode(), cwd=folder, capture_output=True)
    return None if done.returncode else done.stdout.decode().replace('"./', '"').split()


@dataclass
class Project:
    driver: Path
    folder: Path

    def write(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())

    def flatten(
        self, source: str, options: str = "", embedded: Iterable[tuple[str, str]] = ()
    ) -> tuple[str, str]:
        command = [str(self.driver), options, *(part for pair in embedded for part in pair)]
        done = subprocess.run(command, input=source.encode(), cwd=self.folder, capture_output=True)
        assert done.stderr.decode() == ""
        if done.returncode == 3:
            raise OverLimit
        assert done.returncode == 0
        flat, flat_options = done.stdout.decode().split("\0")
        return flat, flat_options

    def delete_files(self) -> None:
        shutil.rmtree(self.folder)
        self.folder.mkdir()

    def tokens(
        self,
        source: str,
        options: str = "",
        embedded: Iterable[tuple[str, str]] = (),
        flags: Iterable[str] = (),
    ) -> list[str] | None:
        flat, _ = self.flatten(source, options, embedded)
        self.delete_files()
        return preprocess(flat, list(flags), self.folder)

    def compare(self, source: str, options: str = "", *, may_fail: bool = False) -> str:
        """Compares under each setting of A and B, which play a compiler's own macros."""
        flat, flat_options = self.flatten(source, options)
        texts = [source, *(path.read_text() for path in self.folder.rglob("*") if path.is_file())]
        switches = [f"-D{name}" for name in "AB" if re.search(rf"\b{name}\b", " ".join(texts))]
        variants = [list(some) for n in range(3) for some in combinations(switches, n)]
        expected = [preprocess(source, shlex.split(options) + v, self.folder) for v in variants]
        assert may_fail or None not in expected
        self.delete_files()
        for variant, tokens in zip(variants, expected, strict=True):
            assert preprocess(flat, shlex.split(flat_options) + variant, self.folder) == tokens
        return flat


@pytest.fixture(scope="module")
def driver(tmp_path_factory: pytest.TempPathFactory) -> Path:
    require_installed(shutil.which("clang"), "clang")
    program = tmp_path_factory.mktemp("includes") / "driver"
    flags = (
        "-std=gnu11 -D_GNU_SOURCE -g -Wall -Wextra -Werror -fsanitize=address,undefined "
        "-fno-sanitize-recover=all -Wl,--wrap=calloc,--wrap=strdup,--wrap=strndup"
    )
    sources = sorted((ROOT / "shim/cl/includes").glob("*.c"))
    command = ["cc", *flags.split(), "-I", ROOT, "-o", program, *sources, "-xc", "-"]
    subprocess.run(command, input=DRIVER.encode(), check=True)
    return program


@pytest.fixture
def project(driver: Path, tmp_path: Path) -> Project:
    return Project(driver, tmp_path)


def guarded(name: str, body: str) -> str:
    return f"/* {name} */\n#ifndef {name}\n#define {name}\n{body}\n#endif // {name}\n"


def once(name: str, body: str) -> str:
    return f"#pragma once\n{body}\n"


def once_and_guarded(name: str, body: str) -> str:
    return f"#pragma once\n#if !defined( {name} )\n#define {name} 1\n{body}\n#endif"


def once_by_operator(name: str, body: str) -> str:
    return f'_Pragma("once")\n{body}\n'


def once_by_macro(name: str, body: str) -> str:
    return f"#define PRAGMA(x) _Pragma(#x)\nPRAGMA(once)\n{body}\n"


def counted(test: str, body: str, name: str = "I") -> str:
    """A header that counts its copies in a macro, and has `body` while `test` holds."""
    steps = "".join(
        f"#elif {name} == {n}\n#undef {name}\n#define {name} {n + 1}\n" for n in range(9)
    )
    return f"#ifndef {name}\n#define {name} 0\n{steps}#endif\n{name}\n#if {test}\n{body}#endif\n"


GUARDS = [guarded, once, once_and_guarded, once_by_operator, once_by_macro]
X = '#include "x.h"\n'
Y = '#include "y.h"\n'
PLAIN = {"x.h": "x __LINE__ __FILE__\n", "y.h": "\ny __LINE__\n", "dir/x_2.h": "x2\n"}
STRINGIFY = "#define S_(x) #x\n#define S(x) S_(x)\n"

# Each is a source, and the headers that it has besides PLAIN.
CASES: dict[str, tuple[str, dict[str, str]]] = {
    "comments": (f'/*\n{X}*/ // \\\n{X}/* a\n */ # /* b */ include /**/ "y.h" /* c\n*/\n', {}),
    "strings": (f'"/*" \'"\' "\\"/*"\n{X}"\\\n#include <y.h>"\n', {}),
    "after code": (f"code /*\n*/ {X}{Y}", {}),
    "prose": (f"#if 0\nit's /* no comment\n#endif\n{X}", {}),
    "splices": ('#inc\\\nlude \\  \n "x.\\\r\nh"\n', {}),
    "digraph": ("%:include <dir//x_2.h>\n", {}),
    "crlf and bom": (f"\ufeff{X}".replace("\n", "\r\n"), {"x.h": "\ufeff#define V 1\r\nV\r\n"}),
    "bare cr": (X, {"x.h": 'a\r#include "y.h"\r__LINE__\r'}),
    "no final newline": (X + Y, {"x.h": "x // c", "y.h": "#ifdef A\n#include <dir/x_2.h>\n#endif"}),
    "final splice": (X + Y, {"x.h": "#define V \\\n", "y.h": ""}),
    "nul": (X, {"x.h": "a\0b\n"}),
    "beside": ('#include "dir/a.h"\n', {"dir/a.h": X + "#include <x.h>\n", "dir/x.h": "near\n"}),
    "skipped groups": (f"#ifdef A\n{X}#elif B\n__LINE__\n{Y}#else\n__LINE__\n#endif\n", {}),
    "own #line": (f'#line 50 "mine"\n{X}__FILE__\n#if 0\n#line 7\n#endif\n{Y}', {}),
    "absent": (f"#ifdef NEVER\n#include <absent.h>\n#endif\n{X}", {}),
    "broken but skipped": (f"#ifdef NEVER\n{X}{Y}#endif\n", {"x.h": "/*", "y.h": "#endif\n"}),
    "guard undefined": (f"{X}#ifdef A\n#undef G\n#endif\n{X}", {"x.h": guarded("G", "x")}),
    "guard preempted": (
        f"#ifdef A\n#define G\n#endif\n{X}{Y}",
        {"x.h": guarded("G", Y), "y.h": guarded("H", "y")},
    ),
    "guard with else": (X + X, {"x.h": guarded("G", "first\n#else\nagain")}),
    "code after guard": (X + X, {"x.h": guarded("G", "first") + "always\n"}),
    "conditional once": (X + X, {"x.h": "#ifdef A\n#pragma once\n#endif\nx\n"}),
    "once by two paths": (X + '#include "dir/../x.h"\n', {"x.h": once("", "x")}),
    "template": (
        X,
        {
            "x.h": "#ifndef T\n#define T a\n#include __FILE__\n"
            f"#undef T\n#define T b\n{X}#endif\nT\n"
        },
    ),
    "has_include": ('#if __has_include("x.h") && !__has_include(<no.h>)\nyes\n#endif\n', {}),
    "macro": ('#define N "x.h"\n#include N\n#undef N\n#define N <y.h>\n#include N\n', {}),
    "paste": (
        STRINGIFY + "#define P(a, b, c) a ## b ## c\n#define Q(...) P(__VA_ARGS__)\n#define V 2\n"
        "#define dir dir\n#include S(dir/Q(x_, , V).h)\n",
        {},
    ),
    "macro by branch": (
        '#ifdef A\n#define N "x.h"\n#elif defined B\n#define N "y.h"\n#endif\n__LINE__\n'
        "#ifdef N\n#include N\n#endif\n",
        {},
    ),
    "two macros by branch": (
        STRINGIFY + "#define D .\n#define F x\n#ifdef A\n#undef D\n#define D dir\n#endif\n"
        "#ifdef B\n#undef F\n#define F y\n#endif\n#include S(D/F.h)\n",
        {"x.h": "x\n", "dir/x.h": "dx\n", "dir/y.h": "dy\n"},
    ),
    "macro in a repeated header": (
        f'#define N "x.h"\n#ifdef A\n#include "a.h"\n#endif\n#undef N\n#define N "y.h"\n'
        f'#include "a.h"\n{Y}',
        {"a.h": guarded("G", "#include N"), "y.h": guarded("H", "y")},
    ),
    "_Pragma": (X + X, {"x.h": 'a /*\n*/ _Pragma ( " once " ) b __LINE__\n__LINE__ "_Pragma"'}),
    "_Pragma in a string": (X + X, {"x.h": '"_Pragma(\\"once\\")" // _Pragma("once")\n'}),
    "_Pragma by branch": (
        f'#ifdef A\n#define ONCE _Pragma("once")\n#else\n#define ONCE\n#endif\n{X}{X}',
        {"x.h": "ONCE\nx __LINE__\n"},
    ),
    "_Pragma in one copy": (
        f'#ifdef A\n#define ONCE _Pragma("once")\n{X}#undef ONCE\n#endif\n{X}{X}',
        {"x.h": "ONCE x\n"},
    ),
    "once with more": (X + X, {"x.h": "#pragma once more\nx\n"}),
    "conditional once in a cycle": (X, {"x.h": f"#ifdef __clang__\n#pragma once\n#endif\nx\n{X}"}),
    "counted recursion": (X + X, {"x.h": counted("I < 8", X)}),
    "recursion by the compiler's bound": (
        f"#ifdef A\n#define N 7\n#else\n#define N 4\n#endif\n{X}",
        {"x.h": counted("I < N + B", X)},
    ),
    "recursion from the compiler's start": (X, {"x.h": counted("A < 3", X, name="A")}),
    "mutual recursion": (X, {"x.h": counted("I < 8", Y), "y.h": f"y\n{X}__LINE__\n"}),
    "recursion through branches": (
        X,
        {
            "x.h": "#if 0\n"
            + "".join(f"#elif !defined S{n}\n#define S{n}\n{X}s{n}\n" for n in range(12))
            + "#endif\n"
        },
    ),
    "recursion by level": (
        X,
        {"x.h": f"#if __INCLUDE_LEVEL__ < 7\n{X}{X}#endif\n__INCLUDE_LEVEL__"},
    ),
    "deep recursion": (X, {"x.h": f"#if __INCLUDE_LEVEL__ < 190\n{X}#endif\n__INCLUDE_LEVEL__"}),
    "recursion by __COUNTER__": (
        X + X,
        {"x.h": f"#if __COUNTER__ % 20 < 19\n{X}#endif\n__COUNTER__"},
    ),
    "recursion over a list": (
        "#define MORE(first, ...) __VA_OPT__(1 +) 0\n#define THIRD(a, b, c, ...) c\n"
        "#define ANY(...) THIRD(0, ## __VA_ARGS__, 1, 0)\n" + X,
        {"x.h": counted("I < 5 + (MORE(a, b)) + (MORE(a)) + ANY(a) + ANY()", X)},
    ),
    "level": (
        f"__INCLUDE_LEVEL__\n#ifdef A\n{X}#endif\n{Y}",
        {"x.h": Y, "y.h": "__INCLUDE_LEVEL__"},
    ),
    "import": (f'#ifdef A\n{X}#endif\n#ifdef B\n#import "x.h"\n#endif\n{X}#import <y.h>\n{Y}', {}),
    "import of itself": (X, {"x.h": '#import "x.h"\nx\n'}),
    "trigraphs": (f'??=inc??/\nlude "x.h"\n// ??/\n{X}"??/"/*"\n{Y}', {}),
    "digraphs in a macro": (
        "#define S(x) %:x\n#define P(a, b) S(a%:%:b)\n#include P(x, )\n",
        {"x": "x"},
    ),
    "push_macro": (
        '#define N "x.h"\n#pragma push_macro("N")\n#undef N\n#define N "y.h"\n#include N\n'
        '#pragma pop_macro("N")\n#include N\n',
        {},
    ),
    "pop_macro by branch": (
        '#define N "x.h"\n_Pragma("push_macro(\\"N\\")")\n#undef N\n#define N "y.h"\n'
        '#ifdef A\n#pragma pop_macro("N")\n#endif\n#include N\n',
        {},
    ),
    "guard popped": (
        f'#pragma push_macro("G")\n{X}#pragma pop_macro("G")\n{X}{X}',
        {"x.h": guarded("G", "x")},
    ),
    "has_include of a macro": (
        '#ifdef A\n#define N "x.h"\n#else\n#define N <no.h>\n#endif\n'
        "#if defined __has_include && __has_include(N)\nyes\n#endif\n",
        {},
    ),
    "has_include in a macro": (
        "#ifdef __has_include\n#define HAS(x) __has_include(x)\n#else\n#define HAS(x) 0\n#endif\n"
        '#if A\n#undef HAS\n#elif HAS("x.h") && !HAS(<no.h>) && \\\n !B\nyes\n#endif\n',
        {},
    ),
    "named by version": (
        STRINGIFY + "#include S(dir/__OPENCL_C_VERSION__/x.h)\n",
        {f"dir/{version}/x.h": f"v{version}" for version in (100, 120, 300)},
    ),
    "named by line": (STRINGIFY + "#include S(__LINE__)\n", {"3": "three"}),
    "#line by macro": (f'#define L 70 "mine"\n#line L\n{X}__FILE__\n', {}),
    "dependency": ('#pragma GCC dependency "y.h"\n' + X, {}),
}


SLOW = ["recursion through branches", "deep recursion", "recursion by __COUNTER__"]


@pytest.mark.parametrize("case", sampled(CASES, *(CASES.keys() - SLOW)))
def test_preprocesses_like_the_original(project: Project, case: str) -> None:
    source, files = CASES[case]
    project.write(PLAIN | files)
    project.compare(source + "end __LINE__\n")


NEXT = "#if __has_include_next(<x.h>)\n#include_next <x.h>\n#endif\n__FILE__\n"


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("#include <x.h>\n", "-Ia -Ib -Ia -I./b/ -Ic"),
        ("#include_next <x.h>\n", "-Ib -Ia"),
        ('#include "a/x.h"\n', "-Ib -Ia"),
        ("#include <beside.h>\n", "-Ia -Ib -Ic"),
        (X + "#include <x.h>\n", "-idirafter a -isystem b -Id -iquote c"),
        (X, "-include a/x.h -Ib -include once.h -include once.h"),
        ('#include "here.h"\n#include <here.h>\n', "-Ia"),
    ],
)
def test_folders_are_searched_as_clang_does(project: Project, source: str, options: str) -> None:
    project.write({f"{folder}/x.h": NEXT for folder in "abcd"})
    project.write({"a/beside.h": X, "once.h": once("", "once"), "here.h": "here", "a/here.h": "a"})
    project.compare(source, options)


@pytest.mark.parametrize("pragma", ["#pragma GCC system_header", '_Pragma("clang system_header")'])
def test_a_system_header_draws_no_warnings(project: Project, pragma: str) -> None:
    warns = "#define V 1\n#define V 2\n"
    project.write({"x.h": f"{pragma}\n{Y}{warns}", "y.h": warns, "z.h": warns})
    assert project.tokens(X + '#include "z.h"\n', flags=["-Werror"]) is None
    project.write({"x.h": f"{pragma}\n{Y}{warns}", "y.h": warns})
    project.compare(X + "__LINE__\n", "-Werror")


@pytest.mark.parametrize("guard", GUARDS)
def test_a_guard_draws_no_warning(project: Project, guard: Callable[[str, str], str]) -> None:
    project.write({"x.h": guard("G", "x"), "y.h": "#define V 1\n#define V 2\n"})
    assert project.tokens(X + Y, flags=["-Werror"]) is None
    project.write({"x.h": guard("G", "x")})
    project.compare(X + X, "-Werror")


def test_a_wrong_guess_about_the_compiler_fails_the_build(project: Project) -> None:
    """Eleven switches give the name too many meanings to list."""
    source = "".join(
        f"#ifdef OTHER_{n}\n#define N{n} N{n + 1}\n#else\n#define N{n} N{n + 1}\n#endif\n"
        for n in range(11)
    )
    source += '#define N11 "x.h"\n#include N0\n'
    project.write(PLAIN)
    flat = project.compare(source)
    assert preprocess(flat, ["-DOTHER_3"], project.folder) is None


@pytest.mark.long
def test_boost_iterates_over_a_file(project: Project) -> None:
    boost = Path("/usr/include/boost")
    require_installed((boost / "preprocessor.hpp").exists(), "Boost", "--all")
    shutil.copytree(boost / "preprocessor", project.folder / "boost/preprocessor")
    project.write({"x.h": "f(BOOST_PP_ENUM_PARAMS(BOOST_PP_ITERATION(), int a));\n"})
    project.compare(
        "#include <boost/preprocessor/iteration/iterate.hpp>\n"
        "#include <boost/preprocessor/repetition/enum_params.hpp>\n"
        '#define BOOST_PP_ITERATION_PARAMS_1 (3, (1, 6, "x.h"))\n'
        "#include BOOST_PP_ITERATE()\n"
    )


def test_a_header_is_once_under_any_name(project: Project) -> None:
    project.write({"dir/x.h": once_by_operator("", "x"), "copy.h": once_by_operator("", "x")})
    (project.folder / "soft.h").symlink_to("dir/x.h")
    (project.folder / "hard.h").hardlink_to(project.folder / "dir/x.h")
    project.compare("".join(f'#include "{n}.h"\n' for n in ("soft", "dir/x", "hard", "copy")))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('#embed "data"', "97,0,10"),
        ("#embed <data> limit(1 + 1) prefix((a),) __suffix__(,b)", "(a),97,0,b"),
        ('#define N 1\n#embed "data" clang::offset(N) limit(N) if_empty(no)', "0"),
        ('#embed "empty" prefix(no) if_empty(none)', "none"),
        ('#if __has_embed("data") == 1 && __has_embed(<empty>) == 2\nyes\n#endif', "yes"),
    ],
)
def test_embed(project: Project, line: str, expected: str) -> None:
    """Debian 12's clang has no #embed to compare with. Intel's runtime has, in the test below."""
    project.write({"data": "a\0\n", "empty": ""})
    assert "".join(project.tokens(line + "\n") or []) == expected


@pytest.mark.parametrize("first", sampled([POCL, INTEL], POCL), ids=str)
def test_drivers_build_as_they_do_natively(lab, first) -> None:
    second, variants = (POCL, ["embed"]) if first is INTEL else (INTEL, [])
    command = lab.program("preprocessor.py", lab.folder / "headers", *variants)
    app = lab.start(command, "--pool", f"local,{lab.serve(second)}", driver=first)
    assert app.tour([second]) == lab.native(command, first)


@pytest.mark.parametrize("source", ["", "\ufeffa\r\n// #include <x.h>\n#pragma once\n#endif /*"])
def test_a_source_without_includes_is_unchanged(project: Project, source: str) -> None:
    project.write(PLAIN)
    assert project.flatten(source, "-w") == (source, "-w")


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ('-I "a b"  -D  V="-I x"\t-w', '-D  V="-I x"\t-w'),
        ('-w -Inone -I"a b/" -D -Ix', "-w -D -Ix"),
        ("-I it's -I 'a b'", ""),
        ('"-Ia b" -I', "-I"),
        (r"-Ia\ b", ""),
    ],
)
def test_folders_are_searched_and_dropped(project: Project, options: str, kept: str) -> None:
    project.write({"a b/x.h": "found", "x.h": "working directory"})
    assert project.flatten(X, options)[1] == kept
    assert project.tokens(f"#include <x.h>\n{X}", options) == ["found", "working", "directory"]


@pytest.mark.parametrize(
    "options",
    [
        "-D DIR={} -D S_(x)=#x -D S(x)=S_(x) -DN=S(DIR/x_2.h)",
        '-D "DIR={}" -D "S_(x)=#x" "-DS(x)=S_(x)" -D "N=S( DIR/x_2.h )"',
        '-D DIR="{}" -D S_(x)="#x" -D S(x)=\'S_(x)\' -DN=S(DIR/x_2.h)',
        '-D N="{}/x_2.h"',
        r"-DN=no -UN -D N=\"{}/x_2.h\"",
    ],
)
def test_options_name_a_header(project: Project, options: str) -> None:
    project.write(PLAIN)
    assert project.tokens("#include N\n", options.format(project.folder / "dir")) == ["x2"]


def test_embedded_headers_come_first(project: Project) -> None:
    project.write(PLAIN)
    embedded = [
        ("x.h", 'first\n#include "lib/a.h"'),
        ("x.h", "second"),
        ("./lib/a.h", '#include "../lib/b.h"\n#include "dir/x_2.h"'),
        ("lib/b.h", "b"),
    ]
    assert project.tokens(X, "-I .", embedded) == ["first", "b", "x2"]


def test_only_regular_files_are_read(project: Project) -> None:
    project.write(PLAIN)
    os.mkfifo(project.folder / "fifo")
    source = '#include "fifo"\n#include "dir"\n#include ""\n#include\n#include NAME(\n'
    assert project.flatten(source)[0].endswith(source)


@pytest.mark.parametrize("guard", GUARDS)
def test_shared_and_cyclic_headers_do_not_multiply(
    project: Project, guard: Callable[[str, str], str]
) -> None:
    names = [f"h{number}" for number in range(30)]
    everything = "".join(f'#include "{name}"\n' for name in names)
    project.write({name: guard(name.upper(), f"{everything}body_{name}") for name in names})
    flat = project.compare(f'#ifdef A\n#include "h7"\n#endif\n{everything}')
    assert flat.count("body_") == 2 * len(names)


def test_endless_recursion_is_left_to_the_compiler(project: Project) -> None:
    project.write({"x.h": X + X})
    assert project.tokens(X) is None


def test_growth_ends_at_the_limit(project: Project) -> None:
    project.write({f"h{n}": f'#include "h{n + 1}"\n' * 2 + " " * 50_000 for n in range(40)})
    with pytest.raises(OverLimit):
        project.flatten('#include "h0"\n')


def test_any_allocation_may_fail(project: Project, monkeypatch: pytest.MonkeyPatch) -> None:
    source, files = CASES["two macros by branch"]
    project.write(PLAIN | files)
    monkeypatch.setenv("STARVE", "1")
    project.compare(source, "-I none -D V=1")


HEADERS = ["p", "q", "r", "s"]


def bodies(headers: list[str]) -> st.SearchStrategy[str]:
    lines = ["t __LINE__", "/* a\nb */", "#undef G_q", "#define G_r", "#define C", "#undef C"]
    lines += [f'#pragma {verb}_macro("{name}")' for verb in ("push", "pop") for name in "NC"]
    for name in headers:
        lines += [f'#import "{name}"']
        lines += [f'#include "{name}"', f"#include <{name}>", f'#undef N\n#define N "{name}"']
    if headers:
        lines += ["#include N"] * 2

    def conditional(inner: st.SearchStrategy[str]) -> st.SearchStrategy[str]:
        test = st.sampled_from(
            [
                "ifdef A",
                "ifndef A",
                "if B",
                "ifndef C",
                "ifdef C",
                "if 0",
                "if defined C || A",
                "if __INCLUDE_LEVEL__ > 1",
            ]
        )
        one_way = st.builds("#{}\n{}\n#endif".format, test, inner)
        two_way = st.builds("#{}\n{}\n#else\n{}\n#endif".format, test, inner, inner)
        return one_way | two_way | st.builds("{}\n{}".format, inner, inner)

    piece = st.recursive(st.sampled_from(lines), conditional, max_leaves=3)
    return st.lists(piece, min_size=1, max_size=4).map("\n".join)


@st.composite
def projects(draw: st.DrawFn) -> tuple[str, dict[str, str]]:
    files = {}
    for index, name in enumerate(HEADERS):
        # A header names only later ones, so that only N can make a cycle, and that one ends.
        body = f"in_{name}\n" + draw(bodies(HEADERS[index + 1 :]))
        body = body.replace("#include N", f"#ifndef {name}_N\n#define {name}_N\n#include N\n#endif")
        guard = draw(st.sampled_from([*GUARDS, None]))
        text = guard(f"G_{name}", body) if guard else body
        files[name] = text.replace("\n", draw(st.sampled_from(["\n", "\r\n"])))
    # A recursion has all the conditions of a project worked out.
    files["x.h"] = counted("I < 5", X)
    return draw(st.sampled_from(["", X])) + draw(bodies(HEADERS)) + "\n" + draw(
        bodies(HEADERS)
    ) + "\nend __LINE__\n", files


def for_random(examples: int) -> settings:
    return settings(
        max_examples=examples,
        deadline=None,
        derandomize=True,
        suppress_health_check=list(HealthCheck),
    )


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("examples", sampled([15, 400]))
def test_random_projects(driver: Path, examples: int) -> None:
    @for_random(examples)
    @given(projects())
    def check(generated: tuple[str, dict[str, str]]) -> None:
        source, files = generated
        with tempfile.TemporaryDirectory() as folder:
            project = Project(driver, Path(folder))
            project.write(files)
            project.compare('#define N "s"\n' + source, may_fail=True)

    check()


def expressions() -> st.SearchStrategy[str]:
    atoms = ["0", "1", "2", "7u", "010", "0x7fffffffffffffff", "0xffffffffffffffff", "3L", "'a'"]
    atoms += ["A", "V", "U", "defined V", "defined(U)", "defined B", "F(2)"]
    operators = st.sampled_from(["||", "&&", "==", "!=", "<=", ">=", "<<", ">>", *"|^&<>+-*/%"])

    def compound(inner: st.SearchStrategy[str]) -> st.SearchStrategy[str]:
        return (
            st.builds("{} {} {}".format, inner, operators, inner)
            | st.builds("{}({})".format, st.sampled_from(["", "-", "+", "!", "~"]), inner)
            | st.builds("{} ? {} : {}".format, inner, inner, inner)
        )

    return st.recursive(st.sampled_from(atoms), compound, max_leaves=6)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("examples", sampled([4, 150], 4))
def test_random_conditions(driver: Path, examples: int) -> None:
    """A header is left out of a branch that is judged dead, so a wrong judgement shows."""

    @for_random(examples)
    @given(st.lists(expressions(), min_size=8, max_size=8))
    def check(tests: list[str]) -> None:
        source = f"#define V -1\n#undef U\n#define F(x) -x\n{X}"
        source += "".join(f'#if {test}\n{Y}#else\n#include "dir/x_2.h"\n#endif\n' for test in tests)
        with tempfile.TemporaryDirectory() as folder:
            project = Project(driver, Path(folder))
            project.write(PLAIN | {"x.h": counted("I < 5", X)})
            project.compare(source, may_fail=True)

    check()
