"""Writes checkpoints from the formats' descriptions, with none of the package's code.

A packer makes random tensors for an [n, k] layer, and gives them with the weight that they mean.
"""

import json

import torch
from safetensors.torch import load_file, save_file

E4M3 = torch.float8_e4m3fn
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def words(codes, bits=4, order=None):
    """Code `order[i]` of each run goes to an int32's i-th lowest bits."""
    order = order or range(32 // bits)
    runs = codes.reshape(len(codes), -1, len(order))
    return sum(runs[..., source] << bits * place for place, source in enumerate(order)).int()


def spread(scales, rows, columns, n, k):
    return scales.float().repeat_interleave(rows, 0).repeat_interleave(columns, 1)[:n, :k]


def integers(n, group_of, bits, least_zero=0):
    shape = n, int(group_of.max()) + 1
    codes, zeros = (
        torch.randint(2**bits, (n, len(group_of))),
        torch.randint(least_zero, 2**bits, shape),
    )
    scales = ((torch.rand(shape) + 0.5) / 4 / 2**bits).half()
    return codes, zeros, scales, (codes - zeros[:, group_of]) * scales.float()[:, group_of]


def awq(n, k, group=32):
    codes, zeros, scales, weight = integers(n, torch.arange(k) // group, 4)
    qweight, qzeros = (words(each.T, 4, (0, 2, 4, 6, 1, 3, 5, 7)) for each in (codes, zeros))
    return {"qweight": qweight, "qzeros": qzeros, "scales": scales.T}, weight


def gptq(n, k, bits=4, group=32, version=1, shuffled=True):
    # Layers that read one input have one order, so it depends on k alone.
    shuffle = torch.randperm(k, generator=torch.Generator().manual_seed(k))
    group_of, offset = (shuffle if shuffled else torch.arange(k)) // group, int(version == 1)
    codes, zeros, scales, weight = integers(n, group_of, bits, offset)
    parts = {"qweight": words(codes, bits).T, "qzeros": words(zeros.T - offset, bits)}
    return parts | {"scales": scales.T, "g_idx": group_of.int()}, weight


def fp8(n, k, block=(128, 128), name="weight_scale_inv", kind=torch.float32, **scalars):
    values = (torch.randn(n, k) * 60).to(E4M3)
    scales = ((torch.rand(-(-n // block[0]), -(-k // block[1])) + 0.5) / 500).to(kind)
    parts = {"weight": values, name: scales} | {key: torch.tensor(x) for key, x in scalars.items()}
    return parts, values.float() * spread(scales, *block, n, k)


def fp4(*shape):
    codes = torch.randint(16, shape)
    return (codes[..., ::2] + 16 * codes[..., 1::2]).byte(), E2M1[codes]


def modelopt_nvfp4(n, k):
    (packed, values), scales = fp4(n, k), (torch.rand(n, k // 16) * 200 + 100).to(E4M3)
    factor = (torch.rand(()) + 0.5) / 5000
    parts = {"weight": packed, "weight_scale": scales, "weight_scale_2": factor}
    return parts | {"input_scale": torch.tensor(0.01)}, values * spread(
        scales, 1, 16, n, k
    ) * factor


def modelopt_mxfp8(n, k):
    values, exponents = (torch.randn(n, k) * 60).to(E4M3), torch.randint(117, 120, (n, k // 32))
    weight = values.float() * spread(2.0 ** (exponents - 127), 1, 32, n, k)
    return {"weight": values, "weight_scale": exponents.byte()}, weight


def compressed_with_g_idx(n, k):
    """As versions before 0.21 wrote activation order."""
    group_of = torch.randperm(k) // 32
    codes, zeros, scales, weight = integers(n, group_of, 4)
    parts = {"weight_packed": words(codes), "weight_zero_point": words(zeros.T).T}
    return parts | {"weight_scale": scales, "weight_g_idx": group_of.int()}, weight


def write(folder, model, pack, settings):
    """Packs each matrix of the layers, and gives the model that the checkpoint stands for."""
    model.save_pretrained(folder)
    plain, packed = load_file(folder / "model.safetensors"), {}
    for key, tensor in plain.items():
        layer = key.removesuffix(".weight")
        if ".layers." in key and tensor.dim() == 2 and not layer.endswith(".gate"):
            parts, plain[key] = pack(*tensor.shape)
            packed |= {f"{layer}.{part}": each for part, each in parts.items()}
        else:
            packed[key] = tensor
    return finish(folder, model, plain, packed, settings)


def write_gpt_oss(folder, model):
    plain, packed = model.state_dict(), {}
    for key, tensor in plain.items():
        if key.endswith("_proj"):
            experts, k, n = tensor.shape
            blocks, values = fp4(experts, n, k // 32, 32)
            exponents = torch.randint(121, 124, (experts, n, k // 32))
            packed |= {f"{key}_blocks": blocks, f"{key}_scales": exponents.byte()}
            plain[key] = (values * 2.0 ** (exponents[..., None] - 127)).flatten(2).mT
        else:
            packed[key] = tensor
    model.save_pretrained(folder)
    return finish(folder, model, plain, packed, {"quant_method": "mxfp4"})


def finish(folder, model, plain, packed, settings):
    exact = type(model).from_pretrained(None, config=model.config, state_dict=plain)
    save(folder, packed)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    return exact


def save(folder, tensors):
    copies = {key: tensor.contiguous().clone() for key, tensor in tensors.items()}
    save_file(copies, folder / "new", {"format": "pt"})
    (folder / "new").replace(folder / "model.safetensors")


def edit(folder, changes):
    """None removes a tensor."""
    tensors = load_file(folder / "model.safetensors") | changes
    save(folder, {key: tensor for key, tensor in tensors.items() if tensor is not None})
