"""`retrieval-cls train` as a script, for `accelerate launch train.py DATA ...`."""

import sys

from hf_retrieval_cls.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
