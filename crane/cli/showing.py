"""`crane demo` and `crane bench`."""

from argparse import ArgumentParser, Namespace

import crane.bench
import crane.demo

add_bench_arguments = crane.bench.add_arguments
bench = crane.bench.run


def add_demo_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "It starts its own hosts on loopback, and needs no set-up.\nexample: crane demo"


def demo(_: Namespace) -> int:
    return crane.demo.run()
