"""Reads the arguments of `vllm` with vLLM's own parser, and starts nothing. Not a public command.

Exit status 2 is a refusal, whose reason is the last line of output.
"""

import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module


def parse(arguments: Sequence[str]) -> Namespace:
    platforms = import_module("vllm.platforms")
    if platforms.current_platform.is_unspecified():
        # The parser's defaults need some kind of device, and this machine may have no GPU.
        vars(platforms)["current_platform"] = import_module("vllm.platforms.cpu").CpuPlatform()
    serve = import_module("vllm.entrypoints.cli.serve").ServeSubcommand()
    parser = import_module("vllm.utils.argparse_utils").FlexibleArgumentParser(prog="vllm")
    serve.subparser_init(parser.add_subparsers(dest="subparser"))
    try:
        parsed: Namespace = parser.parse_args(list(arguments))
        serve.validate(parsed)
    except (TypeError, ValueError, OSError) as error:
        parser.error(" ".join(str(error).split()))
    return parsed


if __name__ == "__main__":
    parse(sys.argv[1:])
