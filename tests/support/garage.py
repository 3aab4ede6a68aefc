"""A real Garage server on loopback."""

import subprocess
from pathlib import Path

from tests.support.programs import require_program
from tests.support.s3 import S3Server, free_port
from tests.support.wait import wait_until

_CONFIG = """\
metadata_dir = "{folder}/meta"
data_dir = "{folder}/data"
db_engine = "sqlite"
replication_factor = 1
rpc_bind_addr = "127.0.0.1:{rpc_port}"
rpc_public_addr = "127.0.0.1:{rpc_port}"
rpc_secret = "{secret}"

[s3_api]
s3_region = "us-east-1"
api_bind_addr = "127.0.0.1:{port}"
"""


class Garage(S3Server):
    """Runs for a ``with`` block."""

    access_key, secret_key = "GK" + "0" * 24, "0" * 64  # It takes no other form.

    def __init__(self, folder: Path):
        super().__init__(free_port())
        self._folder = folder
        self._command = [require_program("garage"), "--config", folder / "garage.toml"]
        config = _CONFIG.format(
            folder=folder, port=self.port, rpc_port=free_port(), secret="1" * 64
        )
        (folder / "garage.toml").write_text(config)

    def __enter__(self):
        log = self._folder / "garage.log"
        with log.open("ab") as output:
            command = [*self._command, "server"]
            self._process = subprocess.Popen(command, env={}, stdout=output, stderr=output)
        try:
            wait_until(lambda: self._ask("status", check=False), 60, what=log.read_text)
            node = self._ask("node", "id", "--quiet").partition("@")[0]
            self._ask("layout", "assign", "--zone=here", "--capacity=1G", node)
            self._ask("layout", "apply", "--version=1")
            self._ask("key", "import", "--yes", self.access_key, self.secret_key)
            self._ask("key", "allow", "--create-bucket", self.access_key)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _ask(self, *args, check=True):
        command = [*self._command, *args]
        done = subprocess.run(command, env={}, capture_output=True, text=True, check=False)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout if done.returncode == 0 else ""
