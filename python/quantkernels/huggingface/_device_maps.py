"""What a `device_map` asks of layers that are swapped after loading."""

from torch.nn import Module


def refuse_offloading(device_map: object) -> None:
    """accelerate offloads parameters, and quantised weights are buffers that replace them later."""
    places = set(map(str, device_map.values())) if isinstance(device_map, dict) else set()
    if "disk" in places or ("cpu" in places and len(places) > 1):
        raise NotImplementedError(
            "from_pretrained: device_map offloads layers to the disk or the CPU, which quantised "
            "layers do not support; use only GPUs, or only the CPU"
        )


def carry_hook(old: Module, new: Module) -> None:
    """With several devices, accelerate's hook brings a module its inputs."""
    if (hook := getattr(old, "_hf_hook", None)) is not None:
        from accelerate.hooks import add_hook_to_module

        add_hook_to_module(new, hook)
