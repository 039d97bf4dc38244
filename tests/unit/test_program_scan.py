"""Finding program-scope variables: never a miss, and no alarm over what real programs do."""

import struct
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crane.migrator.compat.program_scan import (
    UNREADABLE,
    program_variables_in_il,
    program_variables_in_source,
    unreachable_variables_in_source,
    uses_fp64,
)


def scan(source: str, options: str = "") -> list[str]:
    return sorted(program_variables_in_source(source.encode(), f"-cl-std=CL2.0 {options}"))


@pytest.mark.parametrize(
    "source",
    [
        "int x;",
        "\ufeffstatic volatile __global unsigned long x[2][N + 1] = {{1}, {2}};",
        "glo\\\r\nbal atomic_int x = ATOMIC_VAR_INIT(0);",
        "__attribute__((aligned(16))) global float2 x __attribute__((used)) = (float2)(1, 2);",
        "constant int *x;",
        "const global int *const y = 0, *x;",
        "global int (*x)[4];",
        "int (x);",
        "int f(int a, int b), x;",
        "struct s { const int a; } x;",
        "struct __attribute__((packed)) { int a; } x = {1};",
        "enum e { A, B }; enum e x;",
        "typedef const int *pointer; pointer x;",
        "const int y = 1; __typeof__(y + 1) x;",
        "struct s f(void) { return (struct s){0}; } int x;",
        "void f(void) { const int y = 1; if (y) { static global int x; } }",
        "void f(void) { char c = '}'; printf(\"/*{\"); } int x; // */",
        "#define COUNTER(name) global int name ## x\nCOUNTER();",
        "#define KEEP static\n#define STATE(n) KEEP int n\nvoid f() { const int y; STATE(x); }",
        "#define CAT(a, b) a##b\n#define D_1 static int x\nvoid f() { CAT(D_, 1); }",
        "#define BEGIN {\n#define END }\nvoid f() BEGIN int y; END int x;",
        "#define constant\n#define x x\nconstant int x = 1;",
        "#define ALL(...) __VA_ARGS__\nALL(int f(), x;)",
        "#if 0\nit's int y;\n#elif 010 + 0x2u == (5 << 1)\nint x;\n#else\nint z;\n#endif",
        "#if -1 > 0u\nint x;\n#endif",
        "#if 0 ? 0 : 1\nint x;\n#endif",
        "#if defined(cl_khr_fp64) && !defined(cl_khr_fp16)\nint x;\n#endif",
        "#ifdef __AMD__\n#elif __NV_CL_C_VERSION > 1\n#else\n#ifndef cl_a\nint x;\n#endif\n#endif",
        "#ifdef cl_a\n#define Q constant\n#else\n#define Q\n#endif\n#if cl_b\nQ int x = 1;\n#endif",
        "#ifdef cl_a\nvoid f(int a) {\n#else\nvoid f(long a) {\n#endif\nint y; } int x;",
        "#ifndef VENDOR_MACRO\n#error unsupported\n#endif\nint x;",
    ],
)
def test_finds(source: str) -> None:
    assert scan(source) == ["x"]


@pytest.mark.parametrize(
    "source",
    [
        "constant int a[] = {1, 2}, b = 3; static __constant float c = 1; int constant d = 1;",
        'const int a = 1; global const int b[] = {1}; constant char *constant c = "a;b";',
        "sampler_t s = CLK_FILTER_NEAREST | CLK_ADDRESS_NONE;",
        "static inline global int *f(global int *p, int a[static 3]); float g();;",
        "typedef struct s { int a, b; } s_t, *p; struct t; union u { int a; }; enum { A = 1, B };",
        "typedef constant uint table[2]; table t = {1, 2};",
        "kernel __attribute__((reqd_work_group_size(1, 1, 1))) void k() { local int a; int b; }",
        "void f() { static constant int a = 1; const static int b = 2; }",
        "#define KEEP static\n#define RO const\nvoid f() { RO KEEP int a = 1; }",
        "int (^twice)(int) = ^(int a) { return 2 * a; };",
        '_Static_assert(sizeof(int) == 4, "int"); _Pragma("once") void f();',
        "// int a; \\\nint b;\n/* int c; */\n#define UNUSED int d;\n#if 0\nint e;\n#endif",
        "#if defined __CUDACC__\n#define VK __constant__\n#elif defined _EMU_H\n#define VK\n"
        "#else\n#define VK __constant\n#endif\nVK uint table[1] = {0};",
        "#ifndef __T_H__\n#define __T_H__\n#define Q constant\n#endif\nQ int a = 1;",
        "#ifndef __OPENCL_VERSION__\nint host;\n#endif",
        "#if __OPENCL_C_VERSION__ < CL_VERSION_2_0 || (defined NO && __X__ > 1)\nint a;\n#endif",
        "#ifdef cl_a\n#define Q constant\n#else\n#error no\n#endif\nQ int a = 1;",
        "#ifdef cl_a\n#define Q const\n#endif\n"
        "#if !defined(cl_a)\n#define Q const\n#endif\nQ int a;",
    ],
)
def test_passes(source: str) -> None:
    assert scan(source) == []


@pytest.mark.parametrize(
    ("options", "found"),
    [
        ("", []),
        ("-cl-std=CL3.0 -cl-std=CL1.2", []),
        ("-cl-std=CL3.0", ["x"]),
        ("-cl-std=CLC++", ["x"]),
        ("-cl-std=CL2.0 -D SAFE", []),
        ("-cl-std=CL2.0 -DSAFE -USAFE", ["x"]),
        ('-cl-std=CL2.0 -D "int=constant long"', []),
    ],
)
def test_options(options: str, found: list[str]) -> None:
    assert program_variables_in_source(b"#if !SAFE\nint x = 1;\n#endif", options) == found


def test_what_cannot_be_read_is_not_passed() -> None:
    doubling = "".join(f"#define M{n + 1}(a) M{n}(M{n}(a a))\n" for n in range(9))
    assert scan(f"#define M0(a) a a\n{doubling}M9(;)") == [UNREADABLE]
    assert scan("void f() {") == [UNREADABLE]


def test_a_megabyte_is_quick() -> None:
    function = "#if cl_khr_fp64\nuint f(uint a) {" + " a = ROTATE(a + t[a & 1], 3);\n" * 30
    source = "#define ROTATE(a, n) (a << n | a >> (32 - n))\n" + f"{function}}}\n#endif\n" * 1100
    start = time.process_time()
    assert scan(source + "int x;") == ["x"]
    assert time.process_time() - start < 1


FRAGMENTS = [
    *[
        "static",
        "const",
        "struct",
        "typedef",
        "int",
        "x",
        "M",
        "F",
        "__X",
        "defined",
        "__attribute__",
        "0",
        "1",
        "09",
        "'",
        '"',
        "/*",
        "\\",
    ],
    *["(", ")", "{", "}", "[", "]", ",", ";", "=", "*", "!", "/", "<<", "#", "##", "..."],
    *(f"\n#{line}" for line in ["if", "ifdef", "elif", "else", "endif", "error", "undef"]),
    *["\n", "\n#define", "\n#define M", "\n#define F(x, ...)"],
]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=40))
def test_any_text_gets_an_answer(fragments: list[str]) -> None:
    assert all(scan(" ".join(fragments)))


def words(text: str) -> tuple[int, ...]:
    count = len(text) // 4 + 1
    return struct.unpack(f"<{count}I", text.encode().ljust(4 * count, b"\0"))


@pytest.mark.parametrize("order", "<>")
def test_spirv(order: str) -> None:
    name, variable, decorate, group_decorate = 5, 59, 71, 74
    uniform_constant, workgroup, cross_workgroup = 0, 4, 5
    built_in, constant, linkage = 11, 22, 41
    instructions = [
        (name, 1, *words("counter")),
        (name, 7, *words("llvm.used")),
        (decorate, 2, linkage, *words("exported"), 0),
        (decorate, 4, constant),
        (decorate, 5, built_in, 28),
        (decorate, 20, constant),
        (group_decorate, 20, 6),
        *((variable, 30, number, cross_workgroup) for number in range(1, 8)),
        (variable, 30, 8, uniform_constant),
        (variable, 30, 9, workgroup),
    ]
    module = [0x07230203, 0x10000, 0, 31, 0]
    for opcode, *operands in instructions:
        module += [(len(operands) + 1) << 16 | opcode, *operands]
    il = struct.pack(f"{order}{len(module)}I", *module)

    assert program_variables_in_il(il) == ["counter", "exported", "%3"]
    for damaged in (il[:-4], il + bytes(4), b"BC\xc0\xde", b""):
        assert program_variables_in_il(damaged) == [UNREADABLE]


def test_fp64() -> None:
    assert uses_fp64(b"double4 a;")
    assert uses_fp64(b"float a = convert_double_rte(1);")
    assert uses_fp64(b"#pragma OPENCL EXTENSION cl_khr_fp64 : enable")
    assert not uses_fp64(b'int doubled; /* double */ constant char s[] = "double";')


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("int a, b[2 * 3]; struct s { int c[2 * 2]; } d; union { int e; } f;", []),
        ("enum { A = 2 * 3 } a; struct s *make(void) { return 0; }", []),
        ("int a, *b; uintptr_t c; typedef global int *p; p d[2];", ["b", "c", "d"]),
        ("struct s { struct { int *p; } inner; }; typedef struct s t; struct { t u; } a;", ["a"]),
        ("typedef union { char *p; } t; t a; struct s { int i; } b;", ["a"]),
        ("int a; void f(void) { static int a; }", ["a"]),
    ],
)
def test_which_variables_cannot_be_saved(source, found):
    assert sorted(unreachable_variables_in_source(source.encode(), "-cl-std=CL2.0")) == found


def test_no_variable_of_cplusplus_is_saved():
    assert unreachable_variables_in_source(b"namespace n { int a; }", "-cl-std=CLC++") == ["a"]
