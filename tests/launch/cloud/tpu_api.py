"""The stand-in for the Cloud TPU API, after gcloud's `tpu_v2_messages.py`."""

import json

from tests.launch.cloud.replies import ZONE, Refusal, hours_ago, page

# The service's own words, as its users have quoted them.
NO_QUOTA = (
    "Quota limit 'TPUV3sPodPerProjectPerZoneForTPUAPI' has been exceeded. "
    "Limit: 0 in zone us-central1-b."
)
NO_CAPACITY = (
    'There is no more capacity in the zone "us-central1-b"; you can try in another zone where '
    "Cloud TPU Nodes are offered"
)
_SIZES = (1, 4, 8, 16, 32)
_FAMILIES = ("v2", "v3", "v4", "v5litepod", "v5p", "v6e")
_IMAGES = (
    "tpu-ubuntu2204-base",
    "v2-alpha-tpuv5",
    "v2-alpha-tpuv5-lite",
    "v2-alpha-tpuv6e",
    "tpu-vm-tf-2.15.0-pod-se",
    "tpu-vm-tf-2.15.1-se",
    *(f"tpu-vm-tf-2.18.0{kind}" for kind in ("-pjrt", "-pod-pjrt", "-pod-pjrt-v5e-and-v6")),
)


def _parent(zone):
    return f"projects/lab/locations/{zone}"


class TpuApi:
    """Nodes and queued resources, by name, and what every zone offers."""

    def set_up_tpu_api(self):
        self.nodes, self.queues = {}, {}
        self.accelerator_types = [f"{family}-{size}" for family in _FAMILIES for size in _SIZES]
        self.runtime_versions = list(_IMAGES)

    def _kind(self, kind):
        return self.nodes if kind == "nodes" else self.queues

    def get(self, kind, name):
        if name not in self._kind(kind):
            raise Refusal(404, f"Resource '{_parent(ZONE)}/{kind}/{name}' was not found")
        return self._kind(kind)[name]

    def create(self, kind, name, body, zone=ZONE, age_hours=0):
        path = f"{_parent(zone)}/{kind}/{name}"
        if name in self._kind(kind):
            raise Refusal(409, f"Resource '{path}' already exists")
        if self.refusals and (message := self.refusals.pop(0)):
            raise Refusal(429, message)
        made = body | {"name": path, "createTime": f"{hours_ago(age_hours):%FT%T.%f}123Z"}
        if kind == "nodes":
            made |= {"state": "READY", "apiVersion": "V2"}
        else:
            made["state"] = {"state": "WAITING_FOR_RESOURCES"}
        self._kind(kind)[name] = made
        self.created.append(made)
        self.on_create(name)
        return made

    def provision(self, name):
        """Gives a queued resource its TPU."""
        queue = self.queues[name]
        (spec,) = queue["tpu"]["nodeSpec"]
        queue["state"] = {"state": "ACTIVE"}
        self.nodes[spec["nodeId"]] = spec["node"] | {
            "name": queue["name"].replace("/queuedResources/", "/nodes/"),
            "createTime": queue["createTime"],
            "apiVersion": "V2",
            "state": "READY",
            "queuedResource": queue["name"],
        }

    def delete(self, kind, name, force=False):
        state = self.get(kind, name)["state"]
        # Users have quoted this refusal. That of a node is assumed, as the harder case.
        if kind != "nodes" and (word := state["state"]) in ("CREATING", "PROVISIONING"):
            raise Refusal(400, f"DeleteQueuedResource is not supported when state is {word}")
        if state == "CREATING":
            raise Refusal(400, "The node is being created.")
        if kind != "nodes" and name in self.nodes and not force:
            raise Refusal(400, "DeleteQueuedResource is not supported when state is ACTIVE")
        self.nodes.pop(name, None)
        if kind != "nodes":
            del self.queues[name]
        elif name in self.queues:
            self.queues[name]["state"] = {"state": "SUSPENDED", "stateInitiator": "USER"}

    def listed(self, kind, zone):
        if kind in ("nodes", "queuedResources"):
            return [x for x in self._kind(kind).values() if zone in ("-", x["name"].split("/")[3])]
        key, values = {
            "acceleratorTypes": ("type", self.accelerator_types),
            "runtimeVersions": ("version", self.runtime_versions),
        }[kind]
        return [{"name": f"{_parent(zone)}/{kind}/{value}", key: value} for value in values]

    def answer_tpu(self, method, zone, kind, name, query, body):
        if "tpu" in self.closed:
            raise self.closed["tpu"]
        if method == "POST":
            name = query.get("nodeId") or query["queuedResourceId"]
            self._result = {"name": self.create(kind, name, json.loads(body), zone)["name"]}
        elif method == "DELETE":
            self.delete(kind, name, query.get("force", "").lower() == "true")
            self._result = {}
        elif not name:
            items, more = page(self.listed(kind, zone), query)
            return {kind: items} | more
        elif kind != "operations":
            return self.get(kind, name)
        return {"name": f"{_parent(zone)}/operations/last", "done": True, "response": self._result}
