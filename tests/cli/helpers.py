"""The command line in real processes, forked from one that has already imported torch."""

import multiprocessing
import os
import subprocess
import sys
from tempfile import NamedTemporaryFile

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "llava_probe.cli",
        "llava_probe.engine.engine",
        "llava_probe.runs.stages",
        "transformers.models.llava.modeling_llava",
        "transformers.models.llava.processing_llava",
        "transformers.models.llama.modeling_llama",
        "transformers.models.clip.modeling_clip",
    ]
)


class Command:
    """A running `llava-probe`. `before` is called in its process first."""

    def __init__(self, *arguments, before=None, cwd=None):
        self.log = NamedTemporaryFile()  # noqa: SIM115
        settings = list(map(str, arguments)), self.log.name, dict(os.environ), before, cwd
        self.process = _FORKS.Process(target=_main, args=settings, daemon=True)
        self.process.start()

    def signal(self, number):
        os.kill(self.process.pid, number)
        return self

    def wait(self):
        self.process.join(300)
        self.status, self.said = self.process.exitcode, self.log.read().decode()
        self.log.close()
        assert "Traceback" not in self.said, self.said
        return self


def cli(*arguments, status=0, **options):
    """All that the command printed, once it has ended with this status."""
    done = Command(*arguments, **options).wait()
    assert done.status == status, done.said
    return done.said


def fresh(script, *arguments, prefix=(), **options):
    """Run `script`, then the command line, in a new interpreter."""
    code = f"{script}\nfrom llava_probe.cli import main\nmain()"
    command = [*prefix, sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def _main(arguments, log, environment, before, cwd):
    from llava_probe.cli import main

    file = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(file, stream)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd or ".")
    sys.argv = ["llava-probe", *arguments]
    if before:
        before()
    main()


def limit_files(size):
    """Writes past this size fail half way, as on a full disk."""
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
