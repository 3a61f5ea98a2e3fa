"""The cluster environment and the strategy of distributed training."""

import os

from pytorch_lightning.plugins.environments import (  # type: ignore[attr-defined]
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.strategies import DDPStrategy

from tempolab.errors import require


def detect_cluster_environment(process_count: int) -> ClusterEnvironment:
    """Takes ranks from torchrun or srun only if one of them started this process.

    Lightning's own detection takes ranks from Slurm anywhere inside an allocation.

    Arguments:
        process_count: The number of devices on all nodes, which must equal the launcher's process count.
    """
    # Only srun sets SLURM_STEP_NUM_TASKS. With --pty, the other tasks do not run this command.
    task_count = 1 if "SLURM_PTY_PORT" in os.environ else int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    if "LOCAL_RANK" in os.environ:
        _check_process_count("torchrun", int(os.environ.get("WORLD_SIZE", process_count)), process_count)
        return TorchElasticEnvironment() if TorchElasticEnvironment.detect() else LightningEnvironment()
    if task_count > 1:
        _check_process_count("srun", task_count, process_count)
        require(
            "SLURM_NTASKS_PER_NODE" in os.environ,
            "srun needs --ntasks-per-node, equal to trainer.devices, in place of --ntasks.",
        )
        return SLURMEnvironment(auto_requeue=False)
    return LightningEnvironment()


def _check_process_count(launcher: str, launched_count: int, process_count: int) -> None:
    require(
        launched_count == process_count,
        f"{launcher} started {launched_count} processes, but trainer.devices × trainer.num_nodes is "
        f"{process_count}. Make them equal.",
    )


def create_strategy(name: str, process_count: int, environment: ClusterEnvironment) -> DDPStrategy | str:
    """Returns the `strategy` argument of Lightning's Trainer, for a name in `devices.STRATEGIES`."""
    if process_count == 1:
        return "auto"
    # Lightning's own `ddp` starts ranks by running the command again, and with it a whole sweep.
    return DDPStrategy(
        start_method="popen" if environment.creates_processes_externally else "spawn",
        find_unused_parameters=name.endswith("find_unused_parameters_true"),
    )
