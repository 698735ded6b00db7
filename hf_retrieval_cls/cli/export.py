"""`retrieval-cls export`."""

import argparse

from ..core.errors import logger
from ..core.formats import json_text
from .flags import Commands, add_command, spellings
from .models import load_torch_model


def register(commands: Commands) -> None:
    parser = add_command(commands, "export", "write a folder that runs without torch", run)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument(*spellings("output_dir"), required=True, metavar="DIR")
    parser.add_argument("--int8", action="store_true", help="a quarter of the size, and faster on single texts")


def run(args: argparse.Namespace) -> None:
    print(json_text(load_torch_model(args.model).export(args.output_dir, int8=args.int8)), file=args.stdout)
    logger.info("Exported to %s.", args.output_dir)
