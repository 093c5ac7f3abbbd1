"""The package works without any one of PyTorch's private names."""

import ast
import re
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import quantkernels as qk
import torch
from quantkernels._core import private
from torch.autograd import forward_ad
from torch_reference import assert_identical

# PyTorch needs its names itself, so they are hidden from the look-up. Forks share its import.
HIDING = """
import os, pkgutil, sys, torch, torch._dynamo, torch._inductor.config

torch._inductor.config.cpp.vec_isa_ok = False  # Or each fork would probe the compiler.

def check(name):
    resolve = pkgutil.resolve_name
    pkgutil.resolve_name = lambda wanted: resolve(wanted + "_gone" if wanted == name else wanted)
    import quantkernels as qk

    def step(x, out, index):
        qk.gemm(qk.quantize(x, "int8", scale=1.0), x.to(torch.int8), out=out[index][:, 1:])

    on_gpu = "cuda" in name and torch.cuda.is_available() and qk.devices()[-1].is_built
    x = torch.ones(2, 16, device="cuda" if on_gpu else "cpu")
    functions = [step]
    if "functional" in name:
        functions.append(torch.compile(step, fullgraph=True))
    for function in functions:
        for index in (1, 2):
            out = x.new_zeros(3, 2, 3)
            function(x, out, index)
            assert (out[index, :, 1:] == 16).all() and out.sum() == 64, name
    zeros = torch._efficientzerotensor(3)
    assert not qk.dequantize(qk.quantize(zeros, "e4m3")).any(), name

for name in sys.argv[1:-1]:
    if (child := os.fork()) == 0:
        check(name)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, name
check(sys.argv[-1])
"""


NAMES = re.findall(r'"(torch[\w.]*:[\w.]+)"', Path(private.__file__).read_text())


def test_this_pytorch_has_every_name():
    for name in NAMES:
        if "cuda" not in name or torch.cuda.is_available():
            assert resolve_name(name) is not None, name


def test_each_name_may_be_missing():
    # The last needs no fork, which CUDA forbids.
    names = sorted(NAMES, key=lambda name: "cuda" in name)
    subprocess.run([sys.executable, "-c", HIDING, *names], check=True)


def test_names_that_are_read_in_a_call_may_be_missing(device, monkeypatch):
    x, starts = torch.randn(9, 1, 64, device=device), torch.tensor([0, 4, 9], device=device)

    def attend():
        q, v = (qk.quantize(x, "e4m3", block=(128, 1, 0), cu_seqlens=starts) for _ in "qv")
        return qk.attention(q, q, v, cu_seqlens_k=starts)

    def without(owner, name, otherwise):
        return otherwise if name == hidden else getattr(owner, name)

    want = attend()
    monkeypatch.setattr(private, "getattr", without, raising=False)
    for hidden in ("_version", "_current_level"):
        assert private.is_observed() == (hidden == "_current_level")
        assert_identical(attend(), want)


def test_no_other_module_uses_a_private_name():
    of_pytorch = {name for owner in (torch, torch.Tensor, forward_ad) for name in dir(owner)}
    of_pytorch |= {"_schema", "_pytree", "_python_dispatch"}
    hidden = {name for name in of_pytorch if re.fullmatch(r"_[^_].*", name)}
    package = Path(qk.__file__).resolve().parent
    for path in package.glob("*/*.py"):
        used = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute):
                used.add(node.attr)
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("torch"):
                used |= {*node.module.split("."), *(alias.name for alias in node.names)}
        assert not used & hidden, path
