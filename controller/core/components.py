"""The registry of stateful components, from which snapshots are taken and restored."""

from typing import Any, Protocol, TypeVar

Snapshot = dict[str, Any]
"""Each component's `state`, by its registered name. Recordings store these names."""


class StatefulComponent(Protocol):
    state: Any
    """Everything about the component that changes from tick to tick."""


_Component = TypeVar("_Component", bound=StatefulComponent)


class ComponentRegistry:
    def __init__(self) -> None:
        self._components: dict[str, StatefulComponent] = {}
        self._prefix = ""

    def create_scope(self, name: str) -> "ComponentRegistry":
        """Return a view of this registry that prefixes each name with `name` and a dot."""
        scope = ComponentRegistry()
        scope._components, scope._prefix = self._components, f"{self._prefix}{name}."
        return scope

    def register_component(self, name: str, component: _Component) -> _Component:
        """Add `component` to every snapshot, and return it."""
        if self._prefix + name in self._components:
            raise ValueError(f"the component name {self._prefix + name} is already registered")
        self._components[self._prefix + name] = component
        return component

    def get_snapshot(self) -> Snapshot:
        return {name: component.state for name, component in self._components.items()}

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        for name, component in self._components.items():
            component.state = snapshot[name]
