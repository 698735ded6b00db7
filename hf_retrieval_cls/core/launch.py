"""A process's place in an `accelerate launch`, known without torch."""

import os


def is_main_process() -> bool:
    return int(os.environ.get("RANK", "0")) == 0


def is_launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1
