"""Products with weights of a few bits, as products with the float32 weights that they stand for."""

import onnx_ir as ir

from tenure import ops
from tenure.core.dtypes import CODES, FLOAT32
from tenure.graph.facts import about, dtype, facts, operand, operands
from tenure.graph.patch import Patch
from tenure.graph.rewrites.rule import Outcome, Purpose, rewrite
from tenure.runtime.constants import Derived

_UNPACKERS = {"MatMulNBits": "UnpackNBits", "MatMulBnb4": "UnpackBnb4"}
_LAYOUT = ("K", "N", "block_size", "bits", "quant_type")


@rewrite("com.microsoft::MatMulNBits", "com.microsoft::MatMulBnb4", purpose=Purpose.EXPAND)
def expand_low_bit_product(node: ir.Node, patch: Patch) -> Outcome:
    """Exact. The recipe is written here, since folding would hold all the weights at once."""
    (a, b, *_), packed, bias = operands(node), node.inputs[1:5], operand(node, 5)
    constants, attributes = facts(b).constants, about(node).attributes
    if constants is None or any(value and not facts(value).recipe for value in packed):
        return None
    unpack = ops.OperatorId(ops.OWN_DOMAIN, _UNPACKERS[node.op_type], 1)
    layout = {name: attributes[name] for name in _LAYOUT if name in attributes}
    recipes = tuple(None if value is None else facts(value).recipe for value in packed)
    weights = Derived(FLOAT32, (layout["K"], layout["N"]), unpack, layout, recipes)
    result = patch.op("MatMul", patch.op("Cast", a, to=CODES[FLOAT32]), constants.value(weights))
    if bias is not None:
        addend = patch.reshape(patch.op("Cast", bias, to=CODES[FLOAT32]), [layout["N"]])
        result = patch.op("Add", result, addend)
    return patch.op("Cast", result, to=CODES[dtype(a)])
