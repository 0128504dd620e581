"""Runs a command, which gets a signal at an exact moment: just before a file is put in place.

python -m tests.support.interrupt SIGKILL 'step-*160.safetensors' train …
"""

import os
import signal
import sys
from pathlib import Path

from stalwart.cli import main

if __name__ == "__main__":
    name, pattern = sys.argv.pop(1), sys.argv.pop(1)

    def watch(event, args):
        if event == "os.rename" and Path(os.fsdecode(args[1])).match(pattern):
            os.kill(os.getpid(), signal.Signals[name])

    sys.addaudithook(watch)
    main()
