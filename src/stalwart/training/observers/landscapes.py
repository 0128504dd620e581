"""The observer behind `landscape.every`."""

import warnings

from stalwart.envs.global_randomness import global_randomness_kept
from stalwart.errors import redact
from stalwart.files import writing
from stalwart.training.observers.base import Observer, PeriodicTask, RunContext


class LandscapeSeries(Observer):
    def __init__(self, context: RunContext) -> None:
        super().__init__(context)
        # Pictures from after the checkpoint belong to steps that are about to be redone.
        with writing(context.folder.landscapes):
            for path in context.folder.landscapes.glob("step-*.png"):
                if path.name > self._name():
                    path.unlink()

    def periodic_tasks(self) -> list[PeriodicTask]:
        every = self.context.experiment.settings.landscape.every
        return [PeriodicTask("landscape", every, self._attempt)] if every else []

    def _name(self) -> str:
        return f"step-{self.context.ledger.steps:010d}.png"

    def _attempt(self) -> None:
        try:
            with global_randomness_kept():
                self._draw()
        except Exception as error:  # No picture is worth losing a run for.
            warnings.warn(redact(f"Could not draw the landscape: {error}"), stacklevel=1)

    def _draw(self) -> None:
        from stalwart.views import landscape, pictures

        context = self.context
        with context.signals.interruptible:
            figure = landscape.draw(context.policy(), context.experiment.factory)
        with writing(context.folder.landscapes):
            context.folder.landscapes.mkdir(exist_ok=True)
        pictures.save(figure, context.folder.landscapes / self._name())
