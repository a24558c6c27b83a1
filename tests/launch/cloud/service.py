"""What the stand-in remembers, and the part of Google's REST APIs that gcloud asks it for."""

import base64
import hashlib
import json
import re
import urllib.parse

from tests.launch.cloud.compute_api import ComputeApi
from tests.launch.cloud.replies import Refusal
from tests.launch.cloud.tpu_api import TpuApi

ACCOUNT = "42-compute@developer.gserviceaccount.com"


class Service(TpuApi, ComputeApi):
    """One project. A bucket is a folder in `root`.

    Attributes:
        created: Every TPU, queued resource and instance that has been created.
        refusals: What the next requests for a TPU are answered with; None lets one through.
        closed: Maps `tpu` or `compute` to the refusal with which that API answers everything.
        on_create: Called with the name of each new TPU, queued resource or instance.
    """

    def __init__(self, root, address):
        self.root, self.address = root, address
        (root / "bucket").mkdir(parents=True)
        self.created, self.refusals, self.closed = [], [], {}
        self.set_up_tpu_api()
        self.set_up_compute_api()
        self.on_create = lambda name: None
        # This is what a new project and a new bucket with uniform access have.
        legacy = ("legacyBucketOwner", "legacyObjectOwner")
        self.policies = {
            "lab": [{"role": "roles/editor", "members": [f"serviceAccount:{ACCOUNT}"]}],
            "bucket": [
                {"role": f"roles/storage.{role}", "members": ["projectEditor:lab"]}
                for role in legacy
            ],
        }

    def path(self, url):
        return self.root / url.removeprefix("gs://")

    def policy(self, name):
        if name not in self.policies:
            raise Refusal(404, "The specified bucket does not exist.")
        if self.policies[name] is None:
            raise Refusal(403, "The caller does not have permission")
        return {"bindings": self.policies[name]}

    def write(self, url, content):
        self.path(url).parent.mkdir(parents=True, exist_ok=True)
        self.path(url).write_bytes(content)

    def answer(self, method, target, body):
        """A JSON value, or an object's bytes."""
        url = urllib.parse.urlsplit(target)
        query = dict(urllib.parse.parse_qsl(url.query))
        if found := re.fullmatch(r"/v2/projects/lab/locations/([\w-]+)/(\w+)/?(.*)", url.path):
            return self.answer_tpu(method, *found.groups(), query, body)
        if found := re.fullmatch(r"/compute/v1/projects/([\w-]+)/?(.*)", url.path):
            return self.answer_compute(method, *found.groups(), query, body)
        if found := re.fullmatch(r"/v1/projects/(\w+)(:getIamPolicy)?", url.path):
            return self.policy(found[1]) if found[2] else {"projectNumber": "42"}
        if found := re.fullmatch(r"(?:/\w+)?/storage/v1/b/([^/]+)/?(\w*)/?(.*)", url.path):
            bucket, part, name = map(urllib.parse.unquote, found.groups())
            return self._storage(method, bucket, part, name, query, body)
        raise Refusal(404, f"The stand-in has no {url.path}")

    def _storage(self, method, bucket, part, name, query, body):
        if part == "iam":
            return self.policy(bucket)
        folder = self.root / bucket
        if not folder.is_dir():
            raise Refusal(404, "The specified bucket does not exist.")
        if not part:
            return {"name": bucket}
        if method == "POST":
            boundary = body.split(b"\n")[0]
            described, content = (
                piece.partition(b"\n\n")[2][:-1] for piece in body.split(boundary)[1:3]
            )
            name = json.loads(described)["name"]
            self.write(f"{bucket}/{name}", content)
        elif not name:
            return self._listing(bucket, query.get("prefix", ""), "delimiter" in query)
        if not (folder / name).is_file():
            raise Refusal(404, f"No such object: {bucket}/{name}")
        is_download = query.get("alt") == "media"
        return (folder / name).read_bytes() if is_download else self._described(bucket, name)

    def _listing(self, bucket, prefix, one_level):
        folder = self.root / bucket
        names = sorted(str(p.relative_to(folder)) for p in folder.rglob("*") if p.is_file())
        names = [name for name in names if name.startswith(prefix)]
        deeper = [name for name in names if one_level and "/" in name[len(prefix) :]]
        return {
            "items": [self._described(bucket, name) for name in names if name not in deeper],
            "prefixes": sorted({name[: name.index("/", len(prefix)) + 1] for name in deeper}),
        }

    def _described(self, bucket, name):
        content = (self.root / bucket / name).read_bytes()
        md5 = base64.b64encode(hashlib.md5(content).digest()).decode()
        link = f"{self.address}storage/v1/b/{bucket}/o/{urllib.parse.quote(name, '')}?alt=media"
        facts = {"size": str(len(content)), "md5Hash": md5, "generation": "1", "mediaLink": link}
        return {"bucket": bucket, "name": name, "timeCreated": "2026-01-01T00:00:00Z"} | facts
