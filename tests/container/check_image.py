"""Build the image with buildah, and show it as a sidecar against MinIO. Run it as root:

    python -m tests.container.check_image --base python:3.13-slim
    python -m tests.container.check_image --rootfs DIR

With no registry at hand, make DIR with
`debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm DIR`.
The build gets this shell's PIP_* variables, and the files and folders that they name.

With --compose it also builds the agent, and runs config/compose.yaml's services as they are
written. The base then needs Node.js and npm too.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import urllib.request
from pathlib import Path

import psutil
import yaml

from sessync.backends.keys import Key
from tests.support.machine import DUMMY_ENV, Machine
from tests.support.minio import Minio
from tests.support.mock_api import MockAPI
from tests.support.programs import REPO
from tests.support.s3 import free_port
from tests.support.wait import wait_until

UID = 1000


class Buildah:
    """Keeps its images in a scratch folder."""

    def __init__(self, folder):
        self.command = ["buildah", "--storage-driver=vfs"]
        self.command += [f"--root={folder}/images", f"--runroot={folder}/run"]

    def __call__(self, *args):
        command = [*self.command, *map(str, args)]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()

    def import_rootfs(self, rootfs):
        container = self("from", "scratch")
        self("add", "--quiet", container, rootfs, "/")
        self("config", "--env", "PATH=/usr/local/bin:/usr/bin:/bin", container)
        self("commit", "--quiet", "--rm", container, "localhost/base")
        return "localhost/base"

    def build(self, base, folder, name="sessync", dockerfile="Dockerfile"):
        pip = {k[4:].lower(): v for k, v in os.environ.items() if k.startswith("PIP_")}
        config = folder / "pip.conf"
        config.write_text("[global]\n" + "".join(f"{k} = {v}\n" for k, v in pip.items()))
        mounts = [f"{value}:{value}:ro" for value in pip.values() if os.path.exists(value)]
        volumes = [f"--volume={mount}" for mount in (f"{config}:/etc/pip.conf:ro", *mounts)]
        options = ["--isolation=chroot", "--format=docker", f"--build-arg=BASE={base}"]
        tag = f"localhost/{name}"
        self(
            "build",
            "--quiet",
            *options,
            *volumes,
            f"--tag={tag}",
            f"--file={REPO / dockerfile}",
            REPO,
        )
        return json.loads(self("inspect", "--type=image", tag))["Docker"]["config"]


def is_ready(port):
    with contextlib.suppress(OSError):
        return urllib.request.urlopen(f"http://127.0.0.1:{port}/readyz", timeout=5).status == 200
    return False


def give_to_the_agent(folder):
    for path in (folder, *folder.rglob("*")):
        os.lchown(path, UID, UID)


def show_sidecar(buildah, image, folder, bucket, model):
    earlier, agent, later = (
        Machine(folder / name, name, model=model, env=bucket.env)
        for name in ("earlier", "agent", "later")
    )
    workspace, state, port = agent.project("workspace"), folder / "state", free_port()
    session = earlier.claude("the first job", cwd=earlier.project())["session_id"]
    earlier.sessync("sync", "--ref", "pr-1", cwd=earlier.project())
    for volume in (agent.claude_dir, state):
        volume.mkdir()
        give_to_the_agent(volume)

    container = buildah("from", "--pull-never", "localhost/sessync")
    run = [*buildah.command, "run", "--isolation=chroot", f"--volume={state}:/state"]
    probe = [*run, container, *image["Healthcheck"]["Test"][1:]]
    bare = subprocess.run([*run, container, "sessync", "daemon"], capture_output=True, check=False)
    assert b"No store is set" in bare.stderr, bare.stderr
    assert subprocess.run(probe, capture_output=True, check=False).returncode == 1
    print("ok: it demands a store, and is unhealthy with no daemon")

    def stored():
        later.sessync("restore", "--ref", "pr-1", cwd=later.project())
        return later.transcript(session).read_text()

    variables = [f"--env={name}={value}" for name, value in bucket.env.items()]
    flags = ["--ref=pr-1", f"--cwd={workspace}", f"--agent-claude-dir={agent.claude_dir}"]
    command = [*run, f"--volume={agent.claude_dir}:/claude", *variables, container]
    command += [*image["Entrypoint"], "daemon", *flags, f"--listen=127.0.0.1:{port}"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as sidecar:
        family = psutil.Process(sidecar.pid)
        try:
            wait_until(lambda: is_ready(port), 120, what="/readyz")
            (daemon,) = (p for p in family.children(recursive=True) if p.name() == "sessync")
            assert daemon.uids().real == UID
            assert agent.transcript(session).stat().st_uid == UID
            subprocess.run(probe, check=True)
            print(f"ok: restored as uid {UID}, then turned ready and healthy")

            # The agent writes as root here, which a pod's shared uid would spare us.
            agent.claude("the second job", "--continue", cwd=workspace)
            give_to_the_agent(agent.claude_dir)
            assert "the first job" in json.dumps(model.turns[-1]["messages"])
            wait_until(lambda: "the second job" in stored(), 120)
            subprocess.run([*probe[:-2], "POST", "/v1/flush", "--retry=10"], check=True)
            print("ok: the model heard the first job, and the second was mirrored")

            daemon.suspend()  # so that only the final flush can send the next line
            with agent.transcript(session).open("a") as transcript:
                transcript.write('{"type":"last words"')
            daemon.send_signal(signal.SIGTERM)
            daemon.resume()
            assert sidecar.wait(40) == 0
            assert '{"type":"last words"' in stored()
            print("ok: flushed on SIGTERM, and exited 0")
        finally:
            if sidecar.poll() is None:
                for process in (*family.children(recursive=True), family):
                    process.kill()


def show_compose(buildah, image, folder, model):
    services = yaml.safe_load((REPO / "config/compose.yaml").read_text())["services"]

    secret = Key.generate().text

    def with_defaults(text):
        text = re.sub(r"\$\{SESSYNC_KEY:\?.*?\}", secret, text)
        return re.sub(r"\$\{\w+:-(.*?)\}", r"\1", text)

    def command(name, *entrypoint, **extra):
        service = services[name]
        run = [*buildah.command, "run", "--isolation=chroot", f"--user={service['user']}"]
        run += [f"--workingdir={service.get('working_dir', '/')}"]
        for volume in service["volumes"]:
            (source := folder / volume.partition(":")[0]).mkdir(parents=True, exist_ok=True)
            source.chmod(0o1777)  # As Docker takes it from the image.
            run.append(f"--volume={folder}/{volume}")
        variables = (service["environment"] | extra).items()
        run += [f"--env={key}={with_defaults(value)}" for key, value in variables if value]
        container = buildah("from", "--pull-never", f"localhost/{name}")
        words = (with_defaults(word).replace("0.0.0.0", "127.0.0.1") for word in service["command"])
        return [*run, container, *entrypoint, *words]

    offline = {**DUMMY_ENV, "ANTHROPIC_BASE_URL": model.url}
    for runs in (1, 2):
        with subprocess.Popen(command("sessync", *image["Entrypoint"])) as sidecar:
            family = psutil.Process(sidecar.pid)
            try:
                wait_until(lambda: is_ready(9477), 120, what="/readyz")
                subprocess.run(command("agent", **offline), stdin=subprocess.DEVNULL, check=True)
            finally:
                for process in family.children(recursive=True):
                    if process.name() == "sessync":
                        process.terminate()
        assert sidecar.returncode == 0
        assert json.dumps(model.turns[-1]["messages"]).count("done so far?") == runs
        shutil.rmtree(folder / "claude")
    print("ok: Compose's second run heard the first, with the config dir removed between them")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--base", help="an image with Python 3.11+")
    source.add_argument("--rootfs", type=Path, help="a folder to make the base image from")
    parser.add_argument("--compose", action="store_true", help="also run the Compose example")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, buildah = Path(scratch), Buildah(scratch)
        folder.chmod(0o755)
        base = given.base or buildah.import_rootfs(given.rootfs)
        image = buildah.build(base, folder)
        print("ok: built")
        with Minio(folder / "minio") as minio, MockAPI() as model:
            show_sidecar(buildah, image, folder, minio.new_bucket(), model)
            if given.compose:
                buildah.build(base, folder, "agent", "config/agent.Dockerfile")
                show_compose(buildah, image, folder / "volumes", model)


if __name__ == "__main__":
    main()
