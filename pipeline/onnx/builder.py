"""Builds an ONNX graph, in which nothing is computed twice, in vain, or in a loop without need."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from seqsmith.pipeline.checkpoints.onnx_export import nested_graphs

CONTRIB = "com.microsoft"
"""The domain of ONNX Runtime's own ops."""
_OPSETS = {"": 23, CONTRIB: 1}
_IR_VERSION = 11


@dataclass(eq=False)
class Value:
    """A tensor of the graph.

    Attributes:
        depth: How many loops enclose the place where it is computed.
        constant: Its content, if that is known now. A weight's is not.
        node: The node that computes it, unless it is an input, a constant or a weight.
    """

    name: str
    depth: int = 0
    constant: np.ndarray | None = None
    node: Node | None = None

    def inputs_of(self, op: str) -> Sequence[Value]:
        """Returns the inputs of the node that computes this if it is an `op`, or else nothing."""
        return self.node.inputs if self.node and self.node.op == op else ()


@dataclass(eq=False)
class Node:
    op: str
    inputs: Sequence[Value]
    attributes: Mapping[str, Any]
    outputs: Sequence[Value] = ()


@dataclass(frozen=True)
class Port:
    """An input or output of a graph. An axis whose size is not fixed is a name or None."""

    value: Value
    dtype: np.dtype
    shape: Sequence[int | str | None] | None = None


@dataclass(eq=False)
class Body:
    """The main graph, or a loop's body."""

    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    known: dict[Any, Node] = field(default_factory=dict)


class Builder:
    """Collects nodes. Every op of ONNX is a method, as in `graph.Add(x, 1)`.

    An input that is no `Value` becomes a constant. Python's floats become float32.
    """

    def __init__(self) -> None:
        self._bodies = [Body()]
        self._numbers = itertools.count()
        self._constants: dict[Any, Value] = {}
        self._weights: dict[str, Value] = {}

    def __getattr__(self, op: str) -> Callable[..., Value]:
        return lambda *inputs, **attributes: self.node(op, inputs, **attributes)[0]

    def placeholder(self, name: str | None = None) -> Value:
        """Returns a new input for the body that is being built."""
        return Value(name or f"v{next(self._numbers)}", len(self._bodies) - 1)

    def constant(self, content: Any) -> Value:
        if isinstance(content, Value):
            return content
        array = np.asarray(content)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        key = array.dtype.str, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = Value(f"c{next(self._numbers)}", constant=array)
        return self._constants[key]

    def weight(self, name: str) -> Value:
        """Returns an initializer whose content is supplied when the model is written."""
        return self._weights.setdefault(name, Value(name))

    def node(
        self, op: str, inputs: Sequence[Any], outputs: int = 1, **attributes: Any
    ) -> Sequence[Value]:
        """Adds a node, unless an equal one exists, and returns its outputs."""
        values = [self.constant(x) for x in inputs]
        # What a loop does not change is computed before it.
        depth = len(self._bodies) - 1 if op == "Loop" else max(x.depth for x in values)
        key = op, tuple(values), next(self._numbers) if op == "Loop" else repr(attributes)
        if known := self._bodies[depth].known.get(key):
            return known.outputs
        node = Node(op, values, attributes)
        node.outputs = [Value(f"v{next(self._numbers)}", depth, node=node) for _ in range(outputs)]
        self._bodies[depth].nodes.append(node)
        self._bodies[depth].known[key] = node
        return node.outputs

    @contextlib.contextmanager
    def loop_body(self) -> Iterator[Body]:
        """Builds a loop's body inside the context. The caller sets its ports."""
        self._bodies.append(Body())
        yield self._bodies[-1]
        self._bodies.pop()

    def model(
        self, inputs: Sequence[Port], outputs: Mapping[str, Port], kept: Container[str] = ()
    ) -> tuple[onnx.ModelProto, dict[str, onnx.TensorProto]]:
        """Returns the model, and by name its initializers that are still to be given a weight.

        An input that nothing reads is left out, unless its name is among those `kept`.
        """
        main = self._bodies[0]
        for name, port in outputs.items():
            named = Value(name)
            main.nodes.append(Node("Identity", [port.value], {}, [named]))
            main.outputs.append(Port(named, port.dtype, port.shape))
        used: set[Value] = set()
        graph = self._graph(main, 0, used)
        graph.input.extend(_describe(x) for x in inputs if x.value in used or x.value.name in kept)
        opsets = [helper.make_opsetid(*pair) for pair in _OPSETS.items()]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="seqsmith"
        )
        homes = _innermost_graphs(model.graph)
        for x in filter(used.__contains__, self._constants.values()):
            homes[x.name].initializer.append(
                numpy_helper.from_array(np.asarray(x.constant), x.name)
            )
        names = [name for name, value in self._weights.items() if value in used]
        return model, {name: homes[name].initializer.add(name=name) for name in names}

    def _graph(self, body: Body, depth: int, used: set[Value]) -> onnx.GraphProto:
        """Returns the nodes that a body's outputs need, and adds what those read to `used`."""
        nodes = list(body.nodes)
        outputs: list[Port] = []
        for port in body.outputs:
            value = port.value
            is_own = value.depth == depth and (value.node or not depth)
            # Each output of a body must come from a node of its own inside that body.
            if not is_own or any(value is other.value for other in outputs):
                value = Value(f"v{next(self._numbers)}")
                nodes.append(Node("Identity", [port.value], {}, [value]))
            outputs.append(Port(value, port.dtype, port.shape))
        used.update(port.value for port in outputs)
        kept = []
        for node in reversed(nodes):
            if used.isdisjoint(node.outputs):
                continue
            used.update(node.inputs)
            attributes = {
                key: self._graph(x, depth + 1, used) if isinstance(x, Body) else x
                for key, x in node.attributes.items()
            }
            reads, writes = ([x.name for x in values] for values in (node.inputs, node.outputs))
            kept.append(helper.make_node(node.op, reads, writes, writes[0], **attributes))
        takes, gives = ([_describe(port) for port in side] for side in (body.inputs, outputs))
        return helper.make_graph(kept[::-1], f"g{next(self._numbers)}", takes, gives)


def _innermost_graphs(main: onnx.GraphProto) -> dict[str, onnx.GraphProto]:
    """Returns, for each name that is read, the innermost graph that holds all its readers.

    ONNX Runtime packs a weight once only if it is declared near its product. Otherwise it does so
    at each turn of a nested loop, which doubles the product's time.
    """
    graphs = dict(nested_graphs(main))
    homes: dict[str, tuple[int, ...]] = {}
    for path, graph in graphs.items():
        for name in (name for node in graph.node for name in node.input):
            home = homes.get(name, path)
            while home != path[: len(home)]:
                home = home[:-1]
            homes[name] = home
    # One loop away is near enough, and in the main graph the unpacked copy is released.
    return {name: graphs[path if len(path) > 1 else ()] for name, path in homes.items()}


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _describe(port: Port) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(port.value.name, element_type(port.dtype), port.shape)
