"""The observer behind `landscape.every`."""

import warnings

from stalwart.envs.copies import global_randomness_kept
from stalwart.errors import redact
from stalwart.files import writing
from stalwart.training.observers.base import Observer, PeriodicTask, Scene


class LandscapeSeries(Observer):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        # Pictures from after the checkpoint belong to steps that are about to be redone.
        with writing(scene.folder.landscapes):
            for path in scene.folder.landscapes.glob("step-*.png"):
                if path.name > self._name():
                    path.unlink()

    def periodic_tasks(self) -> list[PeriodicTask]:
        every = self.scene.experiment.settings.landscape.every
        return [PeriodicTask("landscape", every, self._attempt)] if every else []

    def _name(self) -> str:
        return f"step-{self.scene.ledger.steps:010d}.png"

    def _attempt(self) -> None:
        try:
            with global_randomness_kept():
                self._draw()
        except Exception as error:  # No picture is worth losing a run for.
            warnings.warn(redact(f"Could not draw the landscape: {error}"), stacklevel=1)

    def _draw(self) -> None:
        from stalwart.views import landscape, pictures

        scene = self.scene
        with scene.signals.interruptible:
            figure = landscape.draw(scene.policy(), scene.experiment.factory)
        with writing(scene.folder.landscapes):
            scene.folder.landscapes.mkdir(exist_ok=True)
        pictures.save(figure, scene.folder.landscapes / self._name())
