"""A pretended second device, so that mixed devices fail without a GPU.

Its tensors are CPU tensors of a marked class. Under `Devices`, they follow CUDA's rules: they mix
only with their own kind, with single numbers and with indices from the CPU, and NumPy refuses them.
"""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

ELSEWHERE = torch.device("cpu", 1)
# These may take tensors of two devices, and the result follows the first.
_BRIDGES = {"copy_", "new_tensor", "_has_compatible_shallow_copy_type", "expand_as", "view_as"}
_INDEXING = {"__getitem__", "__setitem__"}


class Marked(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copy).update(vars(self))
        return copy


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _on(tensor, marked):
    if isinstance(tensor, torch.Tensor) and isinstance(tensor, Marked) != marked:
        return tensor.as_subclass(Marked if marked else torch.Tensor)
    return tensor


def _named_device(name, args, kwargs):
    """Whether the call asks for the other device, or None if it names no device."""
    places = [kwargs.get("device"), *(args[1:2] if name == "to" else [])]
    for place in places:
        if isinstance(place, torch.Tensor):
            return isinstance(place, Marked)
        if isinstance(place, torch.device | str):
            return torch.device(place) == ELSEWHERE
    return False if name == "cpu" else None


class Devices(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        tensors = _tensors(args[:1] if name == "__deepcopy__" else (args, kwargs))
        marked = any(isinstance(tensor, Marked) for tensor in tensors)
        if marked and func == torch.Tensor.device.__get__:
            return ELSEWHERE
        if marked and name in ("numpy", "__array__"):
            raise TypeError("NumPy cannot take a tensor that is on another device.")
        wanted = _named_device(name, args, kwargs)
        if wanted is None and marked:
            wanted = self._check(name, args, tensors)
        result = func(*args, **kwargs)
        if wanted is None or not _tensors(result):
            return result
        return tree_map(lambda leaf: _on(leaf, wanted), result)

    def _check(self, name, args, tensors):
        """Whether the result is on the other device."""
        if name in _BRIDGES:
            return isinstance(args[0], Marked)
        if name in _INDEXING and isinstance(args[0], Marked):
            return True
        if any(not isinstance(tensor, Marked) and tensor.ndim for tensor in tensors):
            raise RuntimeError(f"{name} got tensors on two devices.")
        return True
