"""Fine-grained FP8, as DeepSeek and Qwen publish it."""

from quantkernels.huggingface._checkpoints.files import REAL, Parts
from quantkernels.huggingface._checkpoints.format import Format, Settings, choice
from quantkernels.huggingface._checkpoints.operands import E4M3, E8M0, EXPONENTS, blocked, blocks
from quantkernels.huggingface._layers import Weight


class FineGrainedFp8(Format):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        choice(settings, "fmt", ["e4m3"], "e4m3")
        choice(settings, "scale_fmt", ["float", "ue8m0"], "float")
        self.scheme = choice(settings, "activation_scheme", ["dynamic", "static"], "dynamic")
        self.rows, self.columns = map(int, settings.get("weight_block_size") or [0, 0])

    def read(self, parts: Parts) -> Weight:
        n, k = parts.shape
        # Despite its name, weight_scale_inv multiplies.
        name = "weight_scale" if "weight_scale" in parts else "weight_scale_inv"
        scales = parts.take(name, REAL + EXPONENTS, blocks(n, self.rows), blocks(k, self.columns))
        scales = (scales.view(E8M0) if scales.dtype in EXPONENTS else scales).float()
        values = parts.take("weight", [E4M3], n, k)
        operand = blocked(values, scales, (self.rows, self.columns), "e4m3")
        if self.scheme == "dynamic":
            return Weight(operand, "e4m3", "block" if self.columns else "row")
        name = "input_scale" if "input_scale" in parts else "activation_scale"
        return Weight(operand, "e4m3", input_scale=parts.scalar(name))
