"""Multi-device and multi-node runs, through Lightning's launchers."""

import os
from datetime import timedelta

import torch
from jsonargparse import Namespace

from pointlens.utils.errors import PointLensError, require
from pointlens.utils.parent_watchdog import start_parent_watchdog


def launch_processes(trainer: Namespace) -> torch.device:
    """Start or join the run's processes, and return this process's device."""
    accelerator = {"gpu": "cuda", "auto": "cuda" if torch.cuda.is_available() else "cpu"}.get(
        trainer.accelerator, trainer.accelerator
    )
    require(
        torch.get_device_module(accelerator).is_available(),
        f"This machine has no {accelerator} device. Use --trainer.accelerator cpu.",
    )
    # From torchrun or an srun step. A batch job's variables do not count running processes.
    env = os.environ
    nodes = trainer.num_nodes or int(
        env.get("GROUP_WORLD_SIZE", env.get("SLURM_STEP_NUM_NODES", 1))
    )
    world_size = int(env.get("WORLD_SIZE", env.get("SLURM_STEP_NUM_TASKS", 1)))
    devices = trainer.devices or max(world_size // nodes, 1)
    if devices == 1 and nodes == 1:
        return torch.device(accelerator)  # without importing Lightning, which is slow

    start_parent_watchdog()
    from lightning_fabric import Fabric
    from lightning_fabric.strategies import DDPStrategy
    from lightning_fabric.utilities.exceptions import MisconfigurationException

    # Only small objects pass between the processes, and one may finish hours before another.
    strategy = DDPStrategy(process_group_backend="gloo", timeout=timedelta(days=7))
    try:
        fabric = Fabric(
            accelerator=accelerator, strategy=strategy, devices=devices, num_nodes=nodes
        )
        fabric.launch()
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise PointLensError(f"Cannot start on those devices: {error}") from error
    return fabric.device
