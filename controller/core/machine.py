"""The deterministic core: the same configuration, state and inputs give the same outputs."""

from collections.abc import Sequence

from controller.core.axis import Axis
from controller.core.axis_config import AxisConfig
from controller.core.components import ComponentRegistry, Snapshot
from controller.core.signals import TickInputs, TickOutputs
from controller.core.tasks.base import AuxiliaryTask
from controller.core.tasks.collision import CollisionTask
from controller.core.tasks.ranging import RangingTask
from drivers.cia402_drive.signals import DriveCommand


def _get_axis_scope_name(axis_index: int) -> str:
    return f"axis{axis_index}"


def get_component_name(axis_index: int, name: str) -> str:
    """Return the snapshot key of an axis's component."""
    return f"{_get_axis_scope_name(axis_index)}.{name}"


class Machine:
    """Steps a list of axes and the auxiliary tasks. Inputs and outputs have one item per axis.

    The tasks are configured by the first axis: they read its inputs, observe its motion, publish
    their objects on its CANopen node, and send their requests to it.
    """

    def __init__(self, axis_configs: Sequence[AxisConfig]) -> None:
        _check_task_configs(axis_configs)
        self._registry = registry = ComponentRegistry()
        self.axes = [
            Axis(axis_config, registry.create_scope(_get_axis_scope_name(index)))
            for index, axis_config in enumerate(axis_configs)
        ]
        self._tasks: list[AuxiliaryTask] = []
        self._collision_task: CollisionTask | None = None
        if motion_control := self.axes[0].motion_control:
            config, dictionary = axis_configs[0], motion_control.dictionary
            if config.ranging.settings.enabled:
                ranging_task = RangingTask(config.ranging, config.period_ns, dictionary)
                self._tasks.append(registry.register_component("ranging", ranging_task))
            self._collision_task = CollisionTask(config.collision, dictionary, registry)
            self._tasks.append(registry.register_component("collision", self._collision_task))

    @property
    def closed(self) -> bool:
        """Every axis has been shut down, and its drive is disabled."""
        return all(axis.closed for axis in self.axes)

    def compute_commands(self, inputs: Sequence[TickInputs]) -> list[DriveCommand]:
        """Do only the work that the drive commands depend on."""
        return [
            axis.compute_drive_command(axis_inputs)
            for axis, axis_inputs in zip(self.axes, inputs, strict=True)
        ]

    def run_auxiliary_tasks(self, inputs: Sequence[TickInputs]) -> list[TickOutputs]:
        """Do the rest of the tick. A task's request affects the next tick's drive command."""
        first_axis = self.axes[0]
        if motion_control := first_axis.motion_control:
            for task in self._tasks:
                try:
                    for request in task.run_cycle(inputs[0], motion_control):
                        motion_control.apply_task_request(request)
                except Exception as error:
                    first_axis.report_exception(error)
        return [
            axis.finish_tick(axis_inputs, self._collision_task if axis is first_axis else None)
            for axis, axis_inputs in zip(self.axes, inputs, strict=True)
        ]

    def get_snapshot(self) -> Snapshot:
        """Return the live state between two ticks. Copy it before the next tick."""
        return self._registry.get_snapshot()

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        # Parameters come first, because applying them also adjusts the state.
        for index, axis in enumerate(self.axes):
            axis.set_parameters(snapshot[get_component_name(index, "axis")].parameters)
        self._registry.restore_snapshot(snapshot)


def _check_task_configs(axis_configs: Sequence[AxisConfig]) -> None:
    for index, config in enumerate(axis_configs):
        has_tasks = config.ranging.settings.enabled or config.collision.model
        if has_tasks and (index or not config.motion_control):
            raise ValueError(
                f"axis {index} configures an auxiliary task, but only the first axis may do so, "
                "and it needs motion control"
            )
