"""Seeded random graphs with open input sizes, over all that has a shape rule, rewrite or kernel."""

from contextlib import suppress

import numpy as np
import onnx
from onnx import TensorProto, helper

from tenure.graph.traits import ELEMENTWISE, REDUCTIONS
from tests.graph.growing import Scope, Unsuitable
from tests.graph.judging import awkward
from tests.support import whole

_INPUT_COUNTS = {name: onnx.defs.get_schema(name).max_input for name in sorted(ELEMENTWISE)}
_UNARY = [name for name, count in _INPUT_COUNTS.items() if count == 1 and name != "Cast"]
_BINARY = [name for name, count in _INPUT_COUNTS.items() if count > 1 and name != "Where"]
_CASTS = [TensorProto.FLOAT] * 4 + [2, 3, 6, 7, 9, 10, 11, 16]
_LONG_INPUT = 10_000
_OPSETS = 7, 9, 10, 11, 12, 13, 17, 18, 21, 21, 24, 24, onnx.defs.onnx_opset_version()


def random_case(seed):
    """A model, and feeds for several runs. The inputs' axes share names, but not always sizes."""
    rng = np.random.default_rng(seed)
    dtype = rng.choice([np.float32] * 6 + [np.float16, np.float64])
    rank = rng.choice([2, 3, 3, 4, 4])
    example = rng.choice([2, 2, 3, 4, 4, 5, 6, 17][: 8 if rank < 4 else -1], rank)
    fixed = rng.random(rank) < rng.choice([0, 0.3, 1], p=[0.5, 0.35, 0.15])

    def feeds(lengths, numbers=whole, others=None):
        first, second = (np.where(fixed, example, n) for n in (lengths, others or lengths))
        return {
            "a": numbers(rng, *first, dtype=dtype),
            "b": numbers(rng, *second[1:], dtype=dtype),
            "i": numbers(rng, second[-1], dtype=np.int64),
        }

    runs = [feeds(example), feeds(example, awkward)]
    main = RandomScope(rng, int(rng.choice(_OPSETS)), runs[0])
    main.grow(rng.integers(4, 16))
    for choices in ([2, 3, 4, 7], [1, 2, example[0], 19], [0, 1, *example]):
        lengths = np.where(rng.random(rank) < 0.5, example, rng.choice(choices, rank))
        runs.append(feeds(lengths, rng.choice([whole, awkward])))
    longest = max(2, _LONG_INPUT // example.prod())  # enough for several tasks
    runs.append(
        feeds(example * np.where(np.arange(rank) == rng.integers(rank), min(longest, 40), 1))
    )
    runs += [feeds(example, others=[rng.choice([1, n]) for n in example]), runs[0]]

    axes = [int(n) if fixed[axis] else f"n{axis}" for axis, n in enumerate(example)]
    inputs = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), axes[-x.ndim :])
        for n, x in runs[0].items()
    ]
    if rng.random() < 0.1:
        inputs[0].type.tensor_type.ClearField("shape")
    read = {name for node in main.nodes for name in node.input if rng.random() < 0.9}
    names = [name for node in main.nodes for name in node.output if name not in read]
    graph = main.graph(inputs, [onnx.ValueInfoProto(name=name) for name in names])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", main.opset)]), runs


class RandomScope(Scope):
    def grow(self, count):
        makers = [getattr(self, name) for name in dir(self) if name.startswith("_add_")]
        makers += [self._add_unary, self._add_binary, self._add_transpose, self._add_reshape] * 2
        while len(self.nodes) < count:
            with suppress(Unsuitable):
                self.pick(*makers)(self.pick(*self.tensors()[-4:]))

    def axis(self, x, extra=0):
        rank = max(self.values[x].ndim + extra, 1)
        return int(self.rng.integers(-rank if self.opset >= 11 else 0, rank))

    def shape(self, x, least_rank=0):
        if self.values[x].ndim < least_rank or not self.values[x].size:
            raise Unsuitable
        return self.values[x].shape

    def flag(self):
        return self.pick(None, 0, 1)

    def ints(self, low, high, count):
        return self.rng.integers(low, high + 1, count).tolist()

    def like(self, x, *shape):
        return whole(self.rng, *shape, dtype=self.values[x].dtype)

    def number(self, x, *choices):
        return np.array(self.pick(*choices)).astype(self.values[x].dtype)[()]

    def partner(self, x):
        """Another value or a weight, with the same dtype."""
        shape = [self.pick(1, n) for n in self.values[x].shape[self.axis(x) :]]
        scalar = self.number(x, 0, 1, -1, 2, 3, 0.5, -0.5)
        other = self.pick(*self.tensors(self.values[x].dtype))
        return self.pick(other, other, scalar, self.like(x, *shape))

    def length(self, x):
        """Of one axis, as a scalar."""
        return self.node("Gather", self.node("Shape", x), self.axis(x))

    def condition(self, x):
        """One that follows from sizes, from data, or from neither."""
        match self.pick("sizes", "data", "data", "neither"):
            case "sizes":
                return self.node(self.pick("Less", "Equal"), self.length(x), self.pick(1, 3, 4))
            case "data":
                total = self.node("ReduceSum", x, keepdims=0)
                return self.node("Less", total, self.number(x, 0, 3))
        return self.weight(self.pick(True, False))

    def _add_unary(self, x):
        self.node(self.pick(self.pick(*_UNARY), self.pick("Neg", "Relu", "Abs", "Identity")), x)

    def _add_binary(self, x):
        name = self.pick(self.pick(*_BINARY), self.pick("Add", "Sub", "Mul", "Max", "PRelu"))
        needs = {
            "Mod": {"fmod": self.flag()},
            "BitShift": {"direction": self.pick("LEFT", "RIGHT")},
        }
        self.node(name, *[x, self.partner(x)][:: self.pick(1, -1)], **needs.get(name, {}))

    def _add_choice(self, x):
        test = self.node(self.pick("Less", "Equal", "Greater"), x, self.partner(x))
        self.node("Where", self.pick(test, test, True, False), x, self.partner(x))

    def _add_clip(self, x):
        low, high = (self.pick(None, self.number(x, -1, 0, 2)) for _ in range(2))
        self.node("Clip", x, min=low, max=high)

    def _add_cast(self, x):
        self.node("Cast", x, to=self.pick(*_CASTS))
        self.node(self.pick("CastLike", "Dropout"), *self.tensors()[-1 : self.pick(-2, -3) : -1])

    def _add_transpose(self, x):
        self.node("Transpose", x, perm=self.rng.permutation(len(self.shape(x, 1))).tolist())

    def _add_reshape(self, x):
        shape = self.pick([-1], [0, -1], [0, 0, -1], [-1, 2], [0, 1, -1], [2, -1, 1], [0, 0, 2, -1])
        self.node("Reshape", x, shape)

    def _add_shape_of_another(self, x):
        shape = self.node("Shape", self.pick(*self.tensors()))
        self.node(*self.pick(("Reshape", x), ("Expand", x), ("ConstantOfShape",)), shape)

    def _add_size_arithmetic(self, x):
        operator = self.pick("Add", "Sub", "Div", "Mul", "Mod", "Min", "Max")
        size = self.node(operator, self.length(self.pick(*self.tensors())), self.pick(2, -1, 3, -2))
        size = self.node("Cast", self.node("Cast", size, to=self.pick(1, 6, 7, 7, 9)), to=7)
        listed, axis = self.node("Unsqueeze", size, axes=[0]), self.axis(x)
        ends = [listed, [self.pick(0, 1, 100)]][:: self.pick(1, -1)]
        match self.pick("Slice", "Slice", "Range", "Reshape", "Pad", "TopK", "Gather", "Tile"):
            case "Slice":
                self.node("Slice", x, *ends, [axis], [self.pick(1, 1, 2, -1)])
            case "Range":
                self.node(
                    "Range", *[size, self.pick(0, 5)][:: self.pick(1, -1)], self.pick(1, 2, -1)
                )
            case "Reshape":
                self.node("Reshape", x, self.node("Concat", listed, [-1], axis=0))
            case "Pad":
                self.node("Pad", x, self.node("Concat", listed, [1], axis=0), axes=[axis])
            case "TopK":
                self.node("TopK", x, listed, axis=axis, outputs=2)
            case "Gather":
                self.node("Gather", x, size, axis=axis)
            case "Tile":
                self.node("Tile", self.node("Reshape", x, [-1]), listed)

    def _add_axis(self, x):
        self.node("Unsqueeze", x, axes=[self.axis(x, 1)])

    def _add_squeeze(self, x):
        self.node("Squeeze", x, axes=self.pick(None, [self.axis(x)]))

    def _add_flatten(self, x):
        self.node("Flatten", x, axis=self.axis(x))

    def _add_slice(self, x):
        start, end = (self.pick(0, 1, 2, -1, -2, 99, -99, 2**63 - 1, -(2**63)) for _ in range(2))
        start, end, step = self.pick(
            (1, 99, None), (0, -1, None), (-1, -99, [-1]), (0, 99, [2]), (start, end, [-2])
        )
        self.node("Slice", x, starts=[start], ends=[end], axes=[self.axis(x)], steps=step)

    def _add_split(self, x):
        axis = self.axis(x)
        equal = {"num_outputs": 2} if self.opset >= 18 else {}
        parts = self.pick(equal, {"split": [1, self.shape(x, 1)[axis] - 1]})
        self.node("Split", x, axis=axis, outputs=2, **parts)

    def _add_concat(self, x):
        self.node("Concat", x, self.pick(x, self.partner(x)), axis=self.axis(x))

    def _add_pad(self, x):
        pads = self.ints(self.pick(0, 0, -1), 2, 2 * len(self.shape(x, 1)))
        self.node("Pad", x, pads=pads, mode=self.pick("constant", "edge", "reflect", "wrap"))

    def _add_tile(self, x):
        self.node("Tile", x, self.ints(1, 2, len(self.shape(x, 1))))

    def _add_block_shuffle(self, x):
        mode = self.pick(None, "CRD")
        self.node(self.pick("DepthToSpace", "SpaceToDepth"), x, blocksize=2, mode=mode)

    def _add_reduction(self, x):
        axes = self.pick(None, [self.axis(x)], [self.axis(x)], [self.axis(x), self.axis(x)])
        self.node(self.pick(*sorted(REDUCTIONS)), x, axes=axes, keepdims=self.flag())

    def _add_search(self, x):
        settings = {"keepdims": self.flag(), "select_last_index": self.flag()}
        self.node(self.pick("ArgMax", "ArgMin"), x, axis=self.axis(x), **settings)

    def _add_top(self, x):
        count = self.pick(0, 1, 2, 3)
        settings = {"K": [count], "largest": self.flag()} if self.opset >= 10 else {"k": count}
        self.node("TopK", x, axis=self.axis(x), outputs=2, **settings)

    def _add_running_total(self, x):
        settings = {"exclusive": self.flag(), "reverse": self.flag()}
        self.node(self.pick("CumSum", "CumProd"), x, self.axis(x), **settings)

    def _add_along_axis(self, x):
        self.node(self.pick("Softmax", "LogSoftmax", "LpNormalization"), x, axis=self.axis(x))

    def _add_layer_norm(self, x):
        name, axis = self.pick("LayerNormalization", "RMSNormalization"), self.axis(x)
        self.node(name, x, *(self.partner(x) for _ in range(self.pick(1, 2))), axis=axis)

    def _add_channel_norm(self, x):
        scale, bias, mean, spread = self.like(x, 4, self.shape(x, 2)[1])
        match self.pick("Batch", "Instance", "Group", "Local"):
            case "Batch":
                self.node("BatchNormalization", x, scale, bias, mean, abs(spread))
            case "Instance":
                self.node("InstanceNormalization", x, scale, bias)
            case "Group":
                self.node("GroupNormalization", x, scale, bias, num_groups=self.pick(1, 2))
            case "Local":
                self.node("LRN", x, size=self.pick(1, 2, 3))

    def _add_matmul(self, x):
        weights = self.like(x, self.shape(x, 1)[-1], *self.pick((), (3,), (18,)))
        self.node("MatMul", x, self.pick(weights, self.partner(x)))

    def _add_gemm(self, x):
        flip, scale = self.pick(0, 1), self.pick(None, 0.0, 2.0)
        weights = self.like(x, *(self.shape(x, 2)[-1], 3)[:: 1 - 2 * flip])
        self.node("Gemm", x, weights, self.like(x, 3), transB=flip, beta=scale)

    def _add_einsum(self, x):
        labels, other = list("abcde"[: len(self.shape(x, 1))]), self.pick(x, *self.tensors())
        second = labels[-self.values[other].ndim :]
        result = self.rng.permutation(labels)[: self.rng.integers(len(labels) + 1)]
        self.node(
            "Einsum", x, other, equation="{},{}->{}".format(*map("".join, (labels, second, result)))
        )

    def _add_attention(self, x):
        order = list(range(len(self.shape(x, 2))))
        scores = self.node("MatMul", x, self.node("Transpose", x, perm=order[:-2] + order[:-3:-1]))
        scores = self.node(self.pick("Mul", "Add"), scores, self.partner(scores))
        self.node("MatMul", self.node("Softmax", scores, axis=order[-1]), x)

    def _add_gather(self, x):
        indices = self.pick(0, -1, [[0, -1]], np.int32([1, 0]), *self.tensors(np.int64)[-2:])
        self.node("Gather", x, indices, axis=self.axis(x))

    def _add_elements(self, x):
        indices = self.rng.integers(-2, 2, [self.pick(1, n) for n in self.shape(x, 1)])
        picked = self.node("GatherElements", x, indices, axis=(axis := self.axis(x)))
        self.node("ScatterElements", x, indices, picked, axis=axis, reduction=self._combiner())

    def _add_coordinates(self, x):
        indices = self.rng.integers(-2, 2, (3, self.pick(1, 2)))
        picked = self.node("Neg", self.node("GatherND", x, indices))
        self.node("ScatterND", x, indices, picked, reduction=self._combiner())

    def _combiner(self):
        return self.pick(None, "add", "mul", "max", "min")

    def _add_triangle(self, x):
        self.node("Trilu", x, k=self.pick(None, 1, -1, 2**63 - 1, -(2**63)), upper=self.flag())

    def _add_one_hot(self, x):
        self.node("OneHot", x, self.pick(1, 3), np.float32([-1, 2]), axis=self.axis(x, 1))

    def _window(self, x):
        rank = len(self.shape(x, 3)) - 2
        same = {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
        return self.pick(same, {"pads": self.ints(0, 1, 2 * rank)}, {}) | {
            "kernel_shape": self.ints(1, 3, rank),
            "strides": self.pick(None, self.ints(1, 3, rank)),
            "dilations": self.pick(None, None, self.ints(1, 2, rank)),
        }

    def _add_convolution(self, x):
        window, channels = self._window(x), self.shape(x)[1]
        name, groups = self.pick("Conv", "Conv", "ConvTranspose"), self.pick(1, 1, 2, channels)
        each = self.pick(1, 3)
        shape = (each * groups, channels // groups) if name == "Conv" else (channels, each)
        weights = self.like(x, *shape, *window["kernel_shape"])
        bias = self.pick(None, self.like(x, each * groups))
        self.node(name, x, weights, B=bias, group=groups, **window)

    def _add_pooling(self, x):
        name = self.pick("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
        counting = {"count_include_pad": self.flag()} if name == "AveragePool" else {}
        window = self._window(x) | {"ceil_mode": self.flag()} | counting
        self.node(name, x, **{} if "Global" in name else window)

    def _add_resize(self, x):
        scales = np.float32([self.pick(1, 1, 1, 2, 0.5, 1.5, 0.7) for _ in self.shape(x, 1)])
        sizes = [self.pick(n, n, 1, 5) for n in self.shape(x)]
        transformations = None, "asymmetric", "align_corners", "pytorch_half_pixel"
        self.node(
            self.pick("Resize", "Resize", "Upsample"),
            x,
            **self.pick({"scales": scales}, {"sizes": sizes}),
            mode=self.pick("nearest", "linear", "cubic"),
            coordinate_transformation_mode=self.pick(*transformations),
            antialias=self.pick(None, None, 1),
        )

    def _add_grid_sample(self, x):
        batch, _, *lengths = self.shape(x, 3)
        grid = self.like(x, batch, *self.ints(1, 3, len(lengths)), len(lengths)) * 5 // 4
        settings = {"padding_mode": self.pick("zeros", "border"), "align_corners": self.flag()}
        self.node("GridSample", x, (grid / 4).astype(grid.dtype), **settings)

    def _add_recurrent(self, x):
        (name, gates), ways = self.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4)), self.pick(1, 2)
        depths = self.shape(x, 3)[-1], 3
        w, r = ((self.like(x, ways, 3 * gates, n) / 8).astype(self.values[x].dtype) for n in depths)
        direction = self.pick("forward", "reverse") if ways == 1 else "bidirectional"
        self.node(name, x, w, r, hidden_size=3, direction=direction, layout=self.flag(), outputs=2)

    def _add_short_time_transform(self, x):
        signal = self.node("Reshape", x, [0, -1, 1])
        self.node("STFT", signal, self.pick(1, 2), self.like(x, self.pick(2, 3)))

    def _add_size_from_data(self, x):
        self.shape(x, 1)
        match self.pick("NonZero", "Compress", "Unique"):
            case "NonZero":
                self.node("GatherND", x, self.node("Transpose", self.node("NonZero", x)))
            case "Compress":
                flags = self.node("Cast", self.node("Reshape", x, [-1]), to=TensorProto.BOOL)
                self.node("Compress", x, flags, axis=self.pick(None, self.axis(x)))
            case "Unique":
                self.node("Unique", x, outputs=self.pick(1, 4))

    def _add_sequence(self, x):
        whole_axis = {"axis": self.axis(x), "keepdims": self.flag()}
        made = self.pick(("SequenceConstruct", x, self.partner(x)), ("SplitToSequence", x))
        sequence = self.node(*made, **whole_axis if len(made) == 2 else {})
        self._use(self.pick(sequence, self.node("SequenceInsert", sequence, x)), x)

    def _use(self, sequence, x):
        if self.pick(True, False):
            self.node("SequenceAt", sequence, self.pick(0, -1))
        else:
            self.node("ConcatFromSequence", sequence, axis=self.axis(x), new_axis=self.flag())

    def _body(self, *examples):
        """A grown body, and the names of its parameters."""
        if self.depth == 2:
            raise Unsuitable
        parameters = {self.name(): example for example in examples}
        body = RandomScope(self.rng, self.opset, self.values | parameters, self)
        body.grow(self.rng.integers(4))
        return body, list(parameters)

    def result_like(self, x):
        return self.pick(*self.tensors(self.values[x].dtype)[-2:])

    def _add_if(self, x):
        branches = {}
        for name in ("then_branch", "else_branch"):
            body, _ = self._body()
            branches[name] = body.graph([], [body.declared(body.result_like(x))])
        self.node("If", self.condition(x), **branches)

    def _add_loop(self, x):
        """It carries a tensor, which may change its shape or rank, and perhaps a sequence."""
        lists = [self.node("SequenceConstruct", x)] if self.pick(False, False, True) else []
        carried = [self.values[name] for name in (*lists, x)]
        body, names = self._body(np.array(0), np.array(True), *carried)
        results = [body.result_like(x)]
        results[:0] = [body.node("SequenceInsert", name, results[0]) for name in names[2:-1]]
        results += body.tensors()[-1:] * self.pick(0, 1)
        results.insert(0, body.condition(names[-1]) if self.pick(False, True) else names[1])
        graph = body.graph(map(body.declared, names), map(body.declared, results))
        trips = self.length(x) if self.pick(False, False, True) else self.pick(0, 1, 2, 3)
        outputs = self.node("Loop", trips, True, *lists, x, body=graph, outputs=len(results) - 1)
        if lists:
            self._use(outputs[0], x)

    def _add_scan(self, x):
        state, axis = self.pick(*self.tensors()), self.axis(x)
        self.shape(x, 1)
        body, names = self._body(self.values[state], np.asarray(self.values[x].take(0, axis)))
        results = body.result_like(state), body.tensors()[-1]
        self.node(
            "Scan",
            state,
            x,
            body=body.graph(map(body.declared, names), map(body.declared, results)),
            num_scan_inputs=1,
            scan_input_axes=[axis],
            scan_input_directions=[self.pick(0, 1)],
            scan_output_axes=[body.axis(results[1], 1)],
            outputs=2,
        )

    def _add_sequence_map(self, x):
        sequence = self.node("SequenceConstruct", x, self.partner(x))
        body, names = self._body(self.values[x])
        graph = body.graph(map(body.declared, names), [body.declared(body.tensors()[-1])])
        self._use(self.node("SequenceMap", sequence, body=graph), x)
