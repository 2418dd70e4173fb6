"""The "sharp" backend of torch.distributed, for CPU tensors.

Importing this package registers the backend. Once the package is installed, so does importing
torch.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch._C._distributed_c10d import ProcessGroup, _DistributedBackendOptions

__all__ = ["register"]


def _make_group(options: _DistributedBackendOptions, _own_options: object) -> ProcessGroup:
    from ._group import ProcessGroupSharp

    return ProcessGroupSharp(options)


def register() -> None:
    """Makes `init_process_group("sharp")` work.

    Every `import torch` runs this, so it loads nothing of sharp's that could fail.
    """
    import torch.distributed as dist

    if not dist.is_available() or "sharp" in dist.Backend.backend_list:
        return
    from ._launcher import extend_env_rendezvous

    dist.Backend.register_backend("sharp", _make_group, extended_api=True, devices=["cpu"])
    extend_env_rendezvous()


register()
