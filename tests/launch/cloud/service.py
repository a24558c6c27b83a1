"""What the stand-in remembers, and the part of Google's REST APIs that gcloud asks it for."""

import base64
import hashlib
import json
import re
import urllib.parse

ACCOUNT = "42-compute@developer.gserviceaccount.com"
PARENT = "projects/lab/locations/us-central1-b"
# The service's own words, as its users have quoted them.
NO_QUOTA = (
    "Quota limit 'TPUV3sPodPerProjectPerZoneForTPUAPI' has been exceeded. "
    "Limit: 0 in zone us-central1-b."
)
NO_CAPACITY = (
    'There is no more capacity in the zone "us-central1-b"; you can try in another zone where '
    "Cloud TPU Nodes are offered"
)
_STATUSES = {
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ALREADY_EXISTS",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


class Refusal(Exception):
    def __init__(self, code, message):
        super().__init__(f"{_STATUSES[code]}: {message}")
        self.body = {"error": {"code": code, "status": _STATUSES[code], "message": message}}
        self.code = code


class Service:
    """One project and one zone. A bucket is a folder in `root`.

    Attributes:
        refusals: What the next requests for a TPU are answered with; None lets one through.
        on_create: Called with the name of each new TPU or queued resource.
    """

    def __init__(self, root, address):
        self.root, self.address = root, address
        (root / "bucket").mkdir(parents=True)
        self.nodes, self.queues, self.created, self.refusals = {}, {}, [], []
        self.instances = {}
        self.on_create = lambda name: None
        self.policies = {
            "lab": [{"role": "roles/editor", "members": [f"serviceAccount:{ACCOUNT}"]}],
            "bucket": [
                {"role": "roles/storage.legacyBucketOwner", "members": ["projectEditor:lab"]}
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

    def _kind(self, kind):
        return self.nodes if kind == "nodes" else self.queues

    def get(self, kind, name):
        if name not in self._kind(kind):
            raise Refusal(404, f"Resource '{PARENT}/{kind}/{name}' was not found")
        return self._kind(kind)[name]

    def create(self, kind, name, body):
        if name in self._kind(kind):
            raise Refusal(409, f"Resource '{PARENT}/{kind}/{name}' already exists")
        if self.refusals and (message := self.refusals.pop(0)):
            raise Refusal(429, message)
        state = "READY" if kind == "nodes" else {"state": "WAITING_FOR_RESOURCES"}
        made = self._kind(kind)[name] = body | {"name": f"{PARENT}/{kind}/{name}", "state": state}
        self.created.append(made)
        self.on_create(name)
        return made

    def provision(self, name):
        """Gives a queued resource its TPU."""
        queue = self.queues[name]
        (spec,) = queue["tpu"]["nodeSpec"]
        queue["state"] = {"state": "ACTIVE"}
        self.nodes[spec["nodeId"]] = spec["node"] | {
            "state": "READY",
            "queuedResource": queue["name"],
        }

    def delete(self, kind, name, force=False):
        self.get(kind, name)
        if kind != "nodes" and name in self.nodes and not force:
            raise Refusal(409, "DeleteQueuedResource is not supported when state is ACTIVE")
        self.nodes.pop(name, None)
        if kind != "nodes":
            del self.queues[name]
        elif name in self.queues:
            self.queues[name]["state"] = {"state": "SUSPENDED", "stateInitiator": "USER"}

    def write(self, url, content):
        self.path(url).parent.mkdir(parents=True, exist_ok=True)
        self.path(url).write_bytes(content)

    def answer(self, method, target, body):
        """A JSON value, or an object's bytes."""
        url = urllib.parse.urlsplit(target)
        query = dict(urllib.parse.parse_qsl(url.query))
        if found := re.fullmatch(rf"/v2/{PARENT}/(\w+)/?(.*)", url.path):
            return self._tpus(method, *found.groups(), query, body)
        if found := re.fullmatch(r"/v1/projects/(\w+)(:getIamPolicy)?", url.path):
            return self.policy(found[1]) if found[2] else {"projectNumber": "42"}
        if found := re.fullmatch(r"(?:/\w+)?/storage/v1/b/([^/]+)/?(\w*)/?(.*)", url.path):
            bucket, part, name = map(urllib.parse.unquote, found.groups())
            return self._storage(method, bucket, part, name, query, body)
        raise Refusal(404, f"The stand-in has no {url.path}")

    def _tpus(self, method, kind, name, query, body):
        if method == "POST":
            name = query.get("nodeId") or query["queuedResourceId"]
            self._result = {"name": self.create(kind, name, json.loads(body))["name"]}
        elif method == "DELETE":
            self.delete(kind, name, query.get("force", "").lower() == "true")
            self._result = {}
        elif kind != "operations":
            return self.get(kind, name)
        return {"name": f"{PARENT}/operations/last", "done": True, "response": self._result}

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
