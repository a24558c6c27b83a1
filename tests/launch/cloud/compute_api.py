"""The stand-in for Compute Engine, after gcloud's `compute_v1_messages.py`."""

import json
import re

from tests.launch.cloud.replies import ZONE, Refusal, hours_ago, page

FAMILY = "ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e"
PREEMPTED, EXPIRED = "compute.instances.preempted", "compute.instances.deferredDelete"
# A request that finds no room is accepted, and its operation then fails with one of these.
NO_QUOTA = "Quota 'TPUS_PER_TPU_FAMILY' exceeded.  Limit: 0.0 in region us-central1."
NO_CAPACITY = (
    "The zone 'projects/lab/zones/us-central1-b' does not have enough resources available to "
    "fulfill the request.  Try a different zone, or try again later."
)
NOT_ALLOWED = Refusal(
    403, "Required 'compute.instances.get' permission for 'projects/lab'", "forbidden"
)
_CODES = {NO_QUOTA: "QUOTA_EXCEEDED", NO_CAPACITY: "ZONE_RESOURCE_POOL_EXHAUSTED"}
_PACIFIC = -8  # Compute Engine writes its times with this offset.


def _time(age_hours=0):
    return hours_ago(age_hours, _PACIFIC).isoformat(timespec="microseconds")


def _not_found(path):
    return Refusal(404, f"The resource 'projects/lab/{path}' was not found", "notFound")


class ComputeApi:
    """Instances by name, the operations on them, and what every zone offers.

    Attributes:
        unreachable: The zones that a list of all zones reports as not having answered.
    """

    def set_up_compute_api(self):
        self.instances, self.operations, self.unreachable = {}, [], []
        self.machine_types = ["e2-small", "ct5p-hightpu-4t"]
        self.machine_types += [f"ct6e-standard-{chips}t" for chips in (1, 4, 8)]
        self.image_families = ["ubuntu-accel-2404-amd64-tpu-tpu7x", FAMILY]

    def _link(self, path, project="lab"):
        return f"{self.address}compute/v1/projects/{project}/{path}"

    def instance(self, name):
        if name not in self.instances:
            raise _not_found(f"zones/{ZONE}/instances/{name}")
        return self.instances[name]

    def operate(self, kind, name, zone=ZONE, **more):
        """Records a finished operation on an instance."""
        title = f"operation-{len(self.operations)}"
        operation = {
            "kind": "compute#operation",
            "name": title,
            "operationType": kind,
            "status": "DONE",
            "insertTime": _time(),
            "zone": self._link(f"zones/{zone}"),
            "selfLink": self._link(f"zones/{zone}/operations/{title}"),
            "targetLink": self._link(f"zones/{zone}/instances/{name}"),
        }
        # The order of a list is by name, and so tells nothing of the order in time.
        self.operations.insert(0, operation | more)
        return self.operations[0]

    def insert(self, body, zone=ZONE, age_hours=0):
        name = body["name"]
        path = f"zones/{zone}/instances/{name}"
        if name in self.instances:
            message = f"The resource 'projects/lab/{path}' already exists"
            raise Refusal(409, message, "alreadyExists")
        if self.refusals and (message := self.refusals.pop(0)):
            error = {"errors": [{"code": _CODES[message], "message": message}]}
            return self.operate("insert", name, zone, error=error, httpErrorStatusCode=503)
        self.instances[name] = body | {
            "kind": "compute#instance",
            "status": "RUNNING",
            "creationTimestamp": _time(age_hours),
            "zone": self._link(f"zones/{zone}"),
            "selfLink": self._link(path),
        }
        self.created.append(self.instances[name])
        operation = self.operate("insert", name, zone)
        self.on_create(name)
        return operation

    def end_instance(self, name, kind):
        """Deletes an instance, by an operation of the given type."""
        self.instance(name)
        del self.instances[name]
        return self.operate(kind, name)

    def collection(self, name):
        return {
            "instances": list(self.instances.values()),
            "operations": self.operations,
            "machineTypes": [{"name": kind, "zone": ZONE} for kind in self.machine_types],
            "images": [self._image(family) for family in self.image_families],
        }[name]

    def _image(self, family):
        link = self._link(f"global/images/{family}-v1", "ubuntu-os-accelerator-images")
        return {"name": f"{family}-v1", "family": family, "selfLink": link, "status": "READY"}

    def answer_compute(self, method, project, path, query, body):
        if "compute" in self.closed:
            raise self.closed["compute"]
        match method, path.split("/"):
            case "GET", [""]:
                return {"name": project}
            case "GET", ["zones", zone]:
                return {"name": zone, "status": "UP"}
            case "GET", ["zones", _, "imageFamilyViews", family]:
                return {"image": self._image(family)}
            case "GET", ["zones", _, "machineTypes", name]:
                return {"name": name}
            case "GET", ["zones", _, "instances", name]:
                return self.instance(name)
            case "POST", ["zones", zone, "instances"]:
                return self.insert(json.loads(body), zone) | {"status": "RUNNING", "error": None}
            case "DELETE", ["zones", _, "instances", name]:
                return self.end_instance(name, "delete")
            case _, ["zones", _, "operations", name, *_]:
                return next(found for found in self.operations if found["name"] == name)
            case "GET", ["aggregated", name]:
                items, more = page(_filtered(self.collection(name), query), query)
                scopes = {}
                for item in items:
                    scope = f"zones/{item['zone'].rpartition('/')[2]}"
                    scopes.setdefault(scope, {name: []})[name].append(item)
                for zone in self.unreachable:
                    warning = {"code": "UNREACHABLE", "message": f"{zone} cannot be reached."}
                    scopes[f"zones/{zone}"] = {"warning": warning}
                return {"items": scopes} | more
            case "GET", ["zones", _, name] | ["global", name]:
                items, more = page(_filtered(self.collection(name), query), query)
                return {"items": items} | more
        raise _not_found(path)


def _filtered(items, query):
    """Applies a filter of the form `FIELD eq REGEX`, and leaves any other to gcloud."""
    found = re.fullmatch(r'\(?(\w+) eq "?(.*?)"?\)?', query.get("filter", ""))
    return [item for item in items if not found or re.fullmatch(found[2], item[found[1]])]
