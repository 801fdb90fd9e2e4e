"""Other libraries, each in a process of its own that works only when it is asked to."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).parent


def own_python(name, base=sys.executable):
    """Of an environment inside ours, made from NAME.txt on first use."""
    folder, wanted = Path(sys.prefix, "peers", name), HERE / f"{name}.txt"
    python, installed = folder / "bin/python", folder / wanted.name
    if not installed.exists() or installed.read_text() != wanted.read_text():
        subprocess.check_call([base, "-m", "venv", folder])
        subprocess.check_call([python, "-m", "pip", "install", "--quiet", "-r", wanted])
        shutil.copyfile(wanted, installed)
    return python


@contextmanager
def peer(python, script, *arguments):
    """Gives a function that sends the script a line of JSON, and returns its answer."""
    command = [python, HERE / script, *map(str, arguments)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:

        def ask(**request):
            print(json.dumps(request), file=child.stdin, flush=True)
            if not (answer := child.stdout.readline()):
                sys.exit(f"failed: {script}")
            return json.loads(answer)

        yield ask
