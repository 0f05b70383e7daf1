"""Makes Triton's interpreter refuse an access outside a kernel's arguments.

On a GPU such an access may pass unseen, or end the job's CUDA context.
"""

import importlib

import numpy as np
import torch
from torch.utils._pytree import tree_leaves
from triton.tools.tensor_descriptor import TensorDescriptor

# The builder's methods, with the places of their addresses and their mask.
ACCESSES = {
    "create_masked_load": (0, 1),
    "create_masked_store": (0, 2),
    "create_atomic_rmw": (1, 3),
}


def check_bounds(monkeypatch):
    interpreter = importlib.import_module("triton.runtime.interpreter")
    copy_arguments = interpreter.GridExecutor._init_args_hst
    storages = []

    def note_storages(*arguments):
        copies = copy_arguments(*arguments)
        leaves = [x.base if isinstance(x, TensorDescriptor) else x for x in tree_leaves(copies)]
        storages[:] = [x.untyped_storage() for x in leaves if torch.is_tensor(x)]
        return copies

    def checked(access, addresses_place, mask_place):
        def call(builder, *operands, **options):
            pointers, mask = operands[addresses_place].data, operands[mask_place].data
            strays = pointers[np.broadcast_to(mask, pointers.shape).astype(bool)]
            for storage in storages:
                start = storage.data_ptr()
                strays = strays[(strays < start) | (strays >= start + storage.nbytes())]
            assert strays.size == 0, f"{access.__name__} is out of bounds"
            return access(builder, *operands, **options)

        return call

    monkeypatch.setattr(interpreter.GridExecutor, "_init_args_hst", note_storages)
    for name, places in ACCESSES.items():
        access = getattr(interpreter.InterpreterBuilder, name)
        monkeypatch.setattr(interpreter.InterpreterBuilder, name, checked(access, *places))
