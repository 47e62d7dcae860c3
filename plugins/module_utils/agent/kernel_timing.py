"""The plugin's kernel benchmark, which needs the GPU memory that the service holds."""

from ..common.commands import run
from ..common.refusal import Refusal
from . import service
from .cutover import CutOver
from .release import Release
from .sandbox import sandboxed

COMMAND = ("python", "-m", "sparse_backend.kernel_benchmark")
TIMEOUT = 1800


def release_to_time() -> Release:
    """Refuse, before the service is stopped, what would fail after."""
    release = service.serving_release()
    run(*sandboxed(release, *COMMAND, "--check", seconds=TIMEOUT))
    return release


class KernelTiming(CutOver):
    """Stops the serving release, times its kernels, then starts and proves it again."""

    def _run(self) -> tuple[str, str]:
        try:
            self._take_down()
            self.progress.enter("time kernels")
            report = run(*sandboxed(self.target, *COMMAND, seconds=TIMEOUT), tail=200)
            self.progress.update(kernels={"report": report, "completed": True})
        except Refusal as refusal:
            self.progress.update(kernels={"report": str(refusal), "completed": False})
        return super()._run()
