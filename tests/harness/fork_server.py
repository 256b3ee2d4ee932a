"""Runs `python -m MODULE` in a fork of a process that has already imported pytest and the package.

Imports are three quarters of a small run. Each run is still a new process that exits normally.
"""

import atexit
import functools
import gc
import importlib
import os
import pkgutil
import re
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

PRELOADED_MODULES = ("pytest", "pdb", "pytest_agenteval.plugin.activation")
PRELOADED_PACKAGES = ("model", "gates", "engine", "reports", "formats", "judges", "cli")
# The interpreter reads these when it starts.
STARTUP_VARIABLE_PATTERN = re.compile(r"PYTHON.*|LC_.*|LANG|TZ")
STREAM_NAMES = ("stdin", "stdout", "stderr")

_lock = threading.Lock()


def select_startup_variables(environment):
    return {name: value for name, value in environment.items() if STARTUP_VARIABLE_PATTERN.fullmatch(name)}


_startup_variables = select_startup_variables(os.environ)


def can_fork(command, environment):
    is_module = command[:2] == [sys.executable, "-m"]
    return (
        sys.platform == "linux" and is_module and select_startup_variables(environment) == _startup_variables
    )


@functools.cache
def start_server():
    """Start the server, and return a connection to it. It exits when the connection is closed."""
    connection, server_connection = Pipe()
    with server_connection:
        descriptor = server_connection.fileno()
        process = subprocess.Popen(
            [sys.executable, "-P", __file__, str(descriptor)],
            env=_startup_variables,
            pass_fds=[descriptor],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
    atexit.register(process.wait)
    atexit.register(connection.close)
    return connection


def run_forked(command, *, cwd, env, input, timeout):
    """Like `subprocess.run` with captured text, for a `command` that `can_fork` accepts."""
    with _lock, tempfile.TemporaryDirectory() as stream_directory:
        paths = [Path(stream_directory, name) for name in STREAM_NAMES]
        for path, text in zip(paths, (input, "", ""), strict=True):
            path.write_text(text, encoding="utf-8")
        connection = start_server()
        connection.send((command[2:], cwd, env, paths))
        process_id = connection.recv()
        if not connection.poll(timeout):
            os.kill(process_id, signal.SIGKILL)
            connection.recv()
            raise subprocess.TimeoutExpired(command, timeout)
        status = connection.recv()
        outputs = [path.read_text(encoding="utf-8", errors="replace") for path in paths[1:]]
        return subprocess.CompletedProcess(command, status, *outputs)


def preload_modules():
    for name in PRELOADED_MODULES:
        importlib.import_module(name)
    for name in PRELOADED_PACKAGES:
        package = importlib.import_module(f"pytest_agenteval.{name}")
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    model_classes = [sys.modules["pytest_agenteval.model.base"].FrozenModel]
    for model_class in model_classes:
        model_class.model_rebuild(raise_errors=False)
        model_classes += model_class.__subclasses__()
    gc.freeze()


def serve_requests(connection):
    """Fork for each request. Return the request in the child, and exit when the client disconnects."""
    with connection:
        while True:
            try:
                request = connection.recv()
            except EOFError:
                sys.exit()
            process_id = os.fork()
            if process_id == 0:
                return request
            connection.send(process_id)
            connection.send(os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]))


def run_module(arguments, directory, environment, stream_paths):
    for descriptor, path in enumerate(stream_paths):
        with path.open("a" if descriptor else "r") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = arguments
    sys.path.insert(0, os.getcwd())
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    preload_modules()
    run_module(*serve_requests(Connection(int(sys.argv[1]))))
