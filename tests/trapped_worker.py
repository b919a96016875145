"""The command line, which kills itself at the step of a checkpoint named in the file that is its first argument."""

import os
import signal
import sys
from pathlib import Path

from streamrec.cli import main
from streams.kafka.checkpoints import Changelog


def trap(step):
    if TRAP.exists() and TRAP.read_text() == step:
        os.kill(os.getpid(), signal.SIGKILL)


async def write(self, checkpoint, original=Changelog.write):
    trap("before-write")
    ends = await original(self, checkpoint)
    trap("after-write")
    return ends


def copy_locally(self, *arguments, original=Changelog.copy_locally):
    trap("after-commit")
    original(self, *arguments)
    trap("after-copy")


if __name__ == "__main__":
    TRAP = Path(sys.argv.pop(1))
    Changelog.write, Changelog.copy_locally = write, copy_locally
    main()
