"""Delegate from ExecuTorch to Ethos-U and Vulkan devices. `TosagenPartitioner` is public."""

from tosagen.deploy.tools import EXECUTORCH

if not EXECUTORCH.installed:
    raise ModuleNotFoundError(EXECUTORCH.how_to_install, name=EXECUTORCH.module)

from tosagen.executorch.partitioner import TosagenPartitioner

__all__ = ["TosagenPartitioner"]
