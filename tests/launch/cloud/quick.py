"""A gcloud that answers at once, where the real one would take a second for each call."""

import json
import pathlib

from tests.launch.cloud.replies import Refusal

PROGRAM = """#!{python} -IS
import os, sys, _socket
link = _socket.socket()
link.connect(("127.0.0.1", {port}))
body = repr([os.getcwd(), *sys.argv[1:]]).encode()
link.sendall(b"POST /quick HTTP/1.0\\r\\nContent-Length: %d\\r\\n\\r\\n%s" % (len(body), body))
head, _, reply = b"".join(iter(lambda: link.recv(65536), b"")).partition(b"\\r\\n\\r\\n")
failed = head.split()[1] != b"200"
(sys.stderr if failed else sys.stdout).buffer.write(b"ERROR: " * failed + reply)
sys.exit(failed)
"""


def answer(service, cwd, line):
    """What gcloud would print."""
    words = [word for word in line if not word.startswith("--")]
    flags = dict(word[2:].partition("=")[::2] for word in line if word.startswith("--"))

    def path(name):
        return service.path(name) if name.startswith("gs://") else pathlib.Path(cwd, name)

    match words:
        case ["compute", group, *_] if refusal := service.closed.get(
            "tpu" if group == "tpus" else "compute"
        ):
            raise refusal
        case ["compute", "tpus", *rest]:
            return _tpus(service, rest, flags)
        case ["compute", *rest]:
            return _compute(service, rest, flags)
        case ["config", "list"]:
            return {"core": {"project": "lab"}}
        case ["projects", "describe", _]:
            return {"projectNumber": "42"}
        case [*_, "get-iam-policy", name]:
            return service.policy(name.removeprefix("gs://"))
        case ["storage", _, source, *_] if not path(source).exists():
            raise Refusal(404, f"The following URLs matched no objects or files: {source}")
        case ["storage", "cat", source]:
            return path(source).read_bytes()
        case ["storage", "cp" | "rsync", source, target]:
            for file in filter(pathlib.Path.is_file, [path(source), *path(source).rglob("*")]):
                copy = path(target) / file.relative_to(path(source))
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(file.read_bytes())
            return b""
    raise Refusal(404, f"The stand-in has no command {json.dumps(line)}")


def _dict(text):
    _, separator, rest = text.split("^", 2) if text.startswith("^") else ("", ",", text)
    return dict(pair.split("=", 1) for pair in rest.split(separator))


def _metadata(flags):
    files = _dict(flags["metadata-from-file"])
    from_files = {key: pathlib.Path(file).read_text() for key, file in files.items()}
    return from_files | _dict(flags["metadata"])


def _formatted(value, flags):
    if flags["format"] == "json":
        return value
    for key in flags["format"].removeprefix("value(").removesuffix(")").split("."):
        value = value.get(key, {})
    return f"{value or ''}\n".encode()


def _tpus(service, words, flags):
    kind = "nodes" if words[0] == "tpu-vm" else "queuedResources"
    match words[1:]:
        case ["create", name]:
            node = {"labels": _dict(flags["labels"]), "metadata": _metadata(flags)}
            node["acceleratorType"] = flags["accelerator-type"]
            queue = {"tpu": {"nodeSpec": [{"nodeId": flags.get("node-id"), "node": node}]}}
            service.create(kind, name, node if kind == "nodes" else queue, flags["zone"])
            return b""
        case ["delete", name]:
            service.delete(kind, name, "force" in flags)
            return b""
        case ["describe", name]:
            return _formatted(service.get(kind, name), flags)
        case ["list"]:
            return service.listed(kind, flags["zone"])
        case [what, "list"]:
            kinds = {"versions": "runtimeVersions", "accelerator-types": "acceleratorTypes"}
            return service.listed(kinds[what], flags["zone"])


def _compute(service, words, flags):
    match words:
        case ["instances", "create", name]:
            items = [{"key": key, "value": value} for key, value in _metadata(flags).items()]
            body = {"name": name, "labels": _dict(flags["labels"]), "metadata": {"items": items}}
            body["machineType"] = f"zones/{flags['zone']}/machineTypes/{flags['machine-type']}"
            if error := service.insert(body, flags["zone"]).get("error"):
                raise Refusal(503, error["errors"][0]["message"])
            service.instance(name)  # gcloud ends by describing what it has created.
            return b""
        case ["instances", "delete", name]:
            service.end_instance(name, "delete")
            return b""
        case ["instances", "describe", name]:
            return _formatted(service.instance(name), flags)
        case [collection, "list"]:
            return service.collection(collection.replace("-t", "T"))
