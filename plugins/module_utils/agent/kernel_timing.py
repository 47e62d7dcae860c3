"""The plugin's kernel benchmark, which needs the GPU memory that the service holds."""

from ..common.refusal import Refusal
from ..common.system import run
from . import service
from .cutover import Deployment
from .release import Release
from .sandbox import sandboxed

COMMAND = ("python", "-m", "sparse_backend.kernel_benchmark")
TIMEOUT = 1800


def release_to_time() -> Release:
    """Refuse, before the service is stopped, what would fail after."""
    release = service.serving_release()
    run(*sandboxed(release, *COMMAND, "--check", seconds=TIMEOUT))
    return release


class KernelTiming(Deployment):
    """Stops the serving release, times its kernels, then starts and proves it again."""

    def run(self) -> tuple[str, str]:
        try:
            self._take_down()
            self.job.enter("time kernels")
            report = run(*sandboxed(self.target, *COMMAND, seconds=TIMEOUT), tail=200)
            self.job.update(kernels={"report": report, "completed": True})
        except Refusal as refusal:
            self.job.update(kernels={"report": str(refusal), "completed": False})
        return super().run()
