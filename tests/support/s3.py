"""Buckets on a local S3 server."""

import functools
import socket
import uuid
from dataclasses import dataclass

import botocore.session

ACCESS_KEY = "sessync-test"
SECRET_KEY = "sessync-test-secret"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class S3Server:
    access_key, secret_key = ACCESS_KEY, SECRET_KEY

    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"

    @property
    def env(self):
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @functools.cached_property
    def client(self):
        return botocore.session.Session().create_client(
            "s3",
            endpoint_url=self.url,
            region_name="us-east-1",
            aws_access_key_id=self.access_key,
            aws_secret_access_key=self.secret_key,
        )

    def new_bucket(self, prefix="team/sessions"):
        bucket = Bucket(self, f"test-{uuid.uuid4().hex[:12]}", prefix)
        self.client.create_bucket(Bucket=bucket.name)
        return bucket


@dataclass(frozen=True)
class Bucket:
    """A place for one store. Objects' names here are relative to its prefix."""

    server: S3Server
    name: str
    prefix: str

    @property
    def url(self):
        return f"s3://{self.name}/{self.prefix}".rstrip("/")

    @property
    def env(self):
        """All that sessync needs to use this store."""
        return {**self.server.env, "SESSYNC_STORE": self.url}

    @property
    def client(self):
        return self.server.client

    def key(self, name):
        return f"{self.prefix}/{name}".lstrip("/")

    def names(self, prefix=""):
        paginator = self.client.get_paginator("list_objects_v2")
        pages = paginator.paginate(Bucket=self.name, Prefix=self.key(prefix))
        keys = [entry["Key"] for page in pages for entry in page.get("Contents", ())]
        return [key.removeprefix(self.key("")) for key in keys]

    def read(self, name):
        return self.client.get_object(Bucket=self.name, Key=self.key(name))["Body"].read()

    def write(self, name, data):
        self.client.put_object(Bucket=self.name, Key=self.key(name), Body=data)

    def remove(self, name):
        self.client.delete_object(Bucket=self.name, Key=self.key(name))
