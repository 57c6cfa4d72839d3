"""LightningCLI with run directories, offline W&B and explanations during training."""

import logging
import os
import signal
import sys
import warnings
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import LightningDataModule, LightningModule, Trainer
from pytorch_lightning.callbacks import LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.loggers import CSVLogger, WandbLogger
from pytorch_lightning.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from pytorch_lightning.utilities import rank_zero_only
from pytorch_lightning.utilities.exceptions import SIGTERMException

from callbacks import ExactResume, ExplainCallback, StepSeeds, StopOnSigterm, WholeStepTimer
from datamodules import ShapeDataModule
from lightning_modules import PillarDetector, PointCloudClassifier
from lightning_modules.checkpoints.loading import read_checkpoint, resolve_checkpoint_path
from lightning_modules.classifier import restore_checkpoint_split
from pointlens.utils.arguments import CONFIG_FLAGS
from pointlens.utils.atomic import remove_partial_files
from pointlens.utils.directories import add_timestamp, create_unique_directory
from pointlens.utils.errors import PointLensError, get_root_message, require
from pointlens.utils.parent_watchdog import start_parent_watchdog
from pointlens.utils.tracking import WandbOptions, format_sync_hint
from train import run_directory
from train.checkpointing import RunCheckpoint, SafeCheckpointIO

SIGTERM_STATUS = 128 + signal.SIGTERM


class TrainCLI(LightningCLI):
    def __init__(self, exit_stack: ExitStack) -> None:
        """Run the command. `exit_stack` holds the run directory's lock until the command ends."""
        self._exit_stack = exit_stack
        start_parent_watchdog()
        # The shapes are in memory and batched at once, so workers would only slow them down.
        warnings.filterwarnings("ignore", ".*does not have many workers")
        warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's own use of PyTorch
        warnings.filterwarnings("ignore", "Checkpoint directory .* is not empty")  # on resuming
        warnings.filterwarnings("ignore", ".*your dataloader is not resumable")  # ours is
        # An advertisement for another logger, which Lightning has no option to switch off.
        logging.getLogger("pytorch_lightning.utilities.rank_zero").addFilter(
            lambda record: "litlogger" not in record.getMessage()
        )
        super().__init__(
            LightningModule,
            LightningDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            seed_everything_default=0,
            trainer_defaults={
                "default_root_dir": "runs",
                # Batch norm does worse on a fraction of the batch, so more devices are opt-in.
                "devices": "auto" if _has_launcher() else 1,
                "log_every_n_steps": 1,  # only epochs are logged
                "enable_model_summary": False,
            },
            parser_kwargs={"prog": "pointlens train"},
            parser_class=ShortErrorParser,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        commands = LightningCLI.subcommands()
        return {name: commands[name] | {"weights_only"} for name in ("fit", "validate", "test")}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--run",
            type=str | None,
            help="The run directory's name. `fit` resumes a run of that name from its last.ckpt.",
        )
        parser.add_lightning_class_args(ExplainCallback, "explain")
        parser.add_class_arguments(WandbOptions, "wandb")
        for name in ("class_names", "num_points", "up_axis", "channels"):
            parser.link_arguments(f"data.{name}", f"model.init_args.{name}", apply_on="instantiate")

    def _parse_ckpt_path(self) -> None:
        """Lightning would import the classes that a checkpoint names; only a config may."""

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except (MisconfigurationException, ValueError) as error:
            raise PointLensError(get_root_message(error)) from error

    def _run_subcommand(self, subcommand: str) -> None:
        try:
            super()._run_subcommand(subcommand)
        except MisconfigurationException as error:
            raise PointLensError(str(error)) from error
        except SIGTERMException:
            self._close_wandb(SIGTERM_STATUS)
            sys.stdout.flush()
            if self.trainer.is_global_zero:
                print(
                    f"Stopped by SIGTERM. What was saved is in {self.directory}.", file=sys.stderr
                )
            os._exit(SIGTERM_STATUS)  # a normal exit can wait for ever for the other ranks

    def before_fit(self) -> None:
        self.datamodule.trainer = self.trainer
        if (devices := self.trainer.world_size) > 1 and self._is_classifier and _is_rank_zero():
            size = self.datamodule.get_device_batch_size()
            print(f"Batch: {devices * size} shapes, {size} on each of {devices} devices.")

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        self._is_classifier = isinstance(self.model, PointCloudClassifier)
        is_shape_data = isinstance(self.datamodule, ShapeDataModule)
        require(
            is_shape_data
            if self._is_classifier
            else isinstance(self.model, PillarDetector) and not is_shape_data,
            f"Cannot train {type(self.model).__name__} on {type(self.datamodule).__name__}. Use a "
            "PointCloudClassifier with a ShapeDataModule, or PillarDetector with scans. Train "
            "other modules in your own Trainer, with ExplainCallback.",
        )
        options = self.config_init[self.subcommand]
        self.directory = self._open_directory(options)
        trainer = options.trainer
        callbacks = [
            *_to_list(trainer.callbacks),
            StepSeeds(int(os.environ.get("PL_GLOBAL_SEED", 0))),
            ExactResume(),
            StopOnSigterm(),
        ]
        if trainer.max_time is not None:
            callbacks.append(WholeStepTimer(trainer.max_time))
        if trainer.enable_checkpointing is not False:
            callbacks += self._create_checkpoint_callbacks()
        logger = trainer.logger
        if logger in (None, True):
            logger = [CSVLogger(self.directory, name="metrics")]
            if options.wandb.mode != "disabled":
                run_id = run_directory.get_wandb_id(self.directory) if _is_rank_zero() else None
                arguments = options.wandb.prepare(self.directory)
                arguments["save_dir"] = arguments["dir"]
                logger.insert(0, WandbLogger(id=run_id, **arguments))
            callbacks.append(LearningRateMonitor("epoch"))
        return super().instantiate_trainer(
            default_root_dir=self.directory,
            logger=logger,
            max_time=None,
            callbacks=callbacks,
            plugins=[*_to_list(trainer.plugins), SafeCheckpointIO()],
        )

    def _open_directory(self, options: Any) -> Path:
        """Choose the run's directory and the checkpoint to start from, and record the config."""
        root = Path(options.trainer.default_root_dir or "runs")
        fitting = self.subcommand == "fit"
        require(
            fitting or options.ckpt_path, f"`{self.subcommand}` needs weights: pass --ckpt_path."
        )
        if options.ckpt_path:
            options.ckpt_path = str(resolve_checkpoint_path(options.ckpt_path))
            if fitting and self._is_classifier:
                self._load_weights_only(options)
        directory = (
            run_directory.select_directory(root, options.run, options.ckpt_path)
            if fitting
            else None
        )
        if not _is_rank_zero():
            if directory:
                self._prepare_resume(directory, options)
            return directory or root  # Lightning hands the other ranks the first one's paths
        self.datamodule.prepare_data()  # a missing dataset should leave no directory behind
        if self._is_classifier:
            self.datamodule.split("test" if self.subcommand == "test" else "val")
        label = self.model.architecture if self._is_classifier else "detector"
        label += "" if fitting else f"-{self.subcommand}"
        directory = directory or create_unique_directory(root, options.run or add_timestamp(label))
        self._exit_stack.enter_context(run_directory.lock_directory(directory))
        if fitting:
            self._prepare_resume(directory, options)
        for path in directory, directory / run_directory.LAST.parent:
            remove_partial_files(path)
        config = self.config[self.subcommand].clone()
        config.ckpt_path = config.run = None  # the saved config alone starts a new run
        parser = self._parser(self.subcommand)
        dump = partial(parser.dump, skip_unset=False)
        run_directory.save_config(
            directory, dump(config), lambda text: dump(parser.parse_string(text))
        )
        print(f"Run directory: {directory}")
        return directory

    def _prepare_resume(self, directory: Path, options: Any) -> None:
        """Choose the checkpoint to resume, and restore its run's batch size."""
        options.ckpt_path = run_directory.get_resume_checkpoint(directory, options.ckpt_path)
        if options.ckpt_path:
            epoch, limit = (
                read_checkpoint(options.ckpt_path)["epoch"] + 1,
                options.trainer.max_epochs,
            )
            require(
                limit in (None, -1) or limit >= epoch,
                f"{options.ckpt_path} has reached epoch {epoch}, and max_epochs is {limit}. Give "
                f"{epoch} or more, or start anew with another --run and no --ckpt_path.",
            )
        identity = run_directory.read_run_identity(directory)
        size = identity and identity["data"]["init_args"].get("batch_size")
        if size and self._is_classifier and self.datamodule.batch_size is None:
            self.datamodule.batch_size = self.config.fit.data.init_args.batch_size = size

    def _load_weights_only(self, options: Any) -> None:
        """Fine-tune where the optimiser is missing, or would bring back another recipe."""
        content, recipe = read_checkpoint(options.ckpt_path), asdict(self.model.recipe)
        stored = content.get("pointlens", {}).get("recipe", recipe)
        if "optimizer_states" not in content or stored != recipe:
            print(f"Starting from the weights in {options.ckpt_path}, with a new optimiser.")
            self.model.on_load_checkpoint(content)
            self.model.load_state_dict(content["state_dict"])
            restore_checkpoint_split(self.datamodule, content, options.ckpt_path)
            options.ckpt_path = None

    def _create_checkpoint_callbacks(self) -> list[ModelCheckpoint]:
        shared: dict[str, Any] = {
            "dirpath": self.directory / run_directory.LAST.parent,
            "enable_version_counter": False,
        }
        last = RunCheckpoint(filename="last", save_on_train_epoch_end=True, **shared)
        if self._is_classifier and not self.datamodule.val_fraction:
            return [last]
        # Saved right after validation, so that the score is that of the weights.
        best = RunCheckpoint(
            filename="best",
            monitor="val/accuracy" if self._is_classifier else "val/f1",
            mode="max",
            save_on_train_epoch_end=False,
            **shared,
        )
        return [best, last]

    def print_summary(self) -> None:
        """Close the W&B run, and print the output paths."""
        if not self.trainer.is_global_zero:
            return
        self._close_wandb(0)
        saved = (self.directory / name for name in (run_directory.BEST, run_directory.LAST))
        if checkpoint := next((path for path in saved if path.exists()), None):
            options = "" if self._is_classifier else " --detect --input SCAN"
            print(f"To explain it: pointlens explain --ckpt {checkpoint}{options}")
        if hint := format_sync_hint(self.directory):
            print(hint)

    def _close_wandb(self, status: int) -> None:
        for logger in self.trainer.loggers:
            if isinstance(logger, WandbLogger):
                logger.experiment.finish(status)


class ShortErrorParser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.exit_on_error:
            super().error(message, ex)
        ignored_prefixes = (
            "Does not validate",
            "Subtypes:",
            "Errors:",
            "Given value",
            "- Expected a <class 'NoneT",
        )
        lines = (line.strip() for line in message.splitlines())
        message = " ".join(
            line.removeprefix("- ") for line in lines if not line.startswith(ignored_prefixes)
        )
        if set(sys.argv).isdisjoint(CONFIG_FLAGS):
            message += "\nNo config was given. Start from one, such as --config dgcnn."
        raise SystemExit(f"error: {message}\nRun with --help for the options.")


def _to_list(option: Any) -> list[Any]:
    """Lightning takes a list, one item, or None."""
    return option if isinstance(option, list) else [option] if option else []


def _has_launcher() -> bool:
    """Return whether torchrun or SLURM has chosen the number of processes."""
    slurm = SLURMEnvironment.detect() and int(os.environ["SLURM_NTASKS"]) > 1
    return slurm or TorchElasticEnvironment.detect()


def _is_rank_zero() -> bool:
    return getattr(rank_zero_only, "rank", 0) == 0 and os.environ.get("NODE_RANK", "0") == "0"
