"""preprocessor.py FOLDER [embed]: prints what a kernel makes of unusual headers.

The headers are deleted before the stop, so a destination can only use what Crane has gathered.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pyopencl as cl
from check import first_device, stop

HEADERS = {
    "once.h": '#define PRAGMA(x) _Pragma(#x)\nPRAGMA(once)\nPUT(1)\n#include "once.h"\n',
    "level.h": '#if __INCLUDE_LEVEL__ < 9\n#include "level.h"\n#endif\nPUT(__INCLUDE_LEVEL__)\n',
    "import.h": "PUT(2)\n",
    "both.h": "PUT(3)\n",
    "first/both.h": "PUT(4)\n",
    "first/next.h": "PUT(5)\n#include_next <next.h>\n",
    "second/next.h": "#if !__has_include_next(<next.h>)\nPUT(__LINE__)\n#endif\n",
    "data": "a\0b",
}
SOURCE = """
#define PUT(value) *out++ = value;
kernel void gather(global int *out) {
#include "once.h"
#include "once.h"
??=include "level.h"
#import "import.h"
#include "import.h"
#include "both.h"
#include <both.h>
#include <next.h>
#ifdef EMBED
    const int bytes[] = {
#embed "data" suffix(, 7)
    };
    PUT(bytes[0]) PUT(bytes[1]) PUT(bytes[2]) PUT(bytes[3])
#endif
    PUT(__LINE__)
}
"""


def main(folder: str, *variants: str) -> None:
    for name, text in HEADERS.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)
    context = cl.Context([first_device()])
    queue = cl.CommandQueue(context)
    os.chdir(folder)
    options = ["-I", "first", "-I", "second", *(["-DEMBED"] if "embed" in variants else [])]
    program = cl.Program(context, SOURCE).build(options, cache_dir=False)
    os.chdir("/")
    shutil.rmtree(folder)
    stop("headers deleted")

    values = np.zeros(32, np.int32)
    out = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
    cl.Kernel(program, "gather")(queue, (1,), None, out)
    cl.enqueue_copy(queue, values, out)
    print(*values)


if __name__ == "__main__":
    main(*sys.argv[1:])
