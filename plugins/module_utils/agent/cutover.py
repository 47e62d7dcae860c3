"""One deployment: stage, drain, stop, start, prove, then keep or roll back."""

import time
from concurrent.futures import ThreadPoolExecutor

from ..common import client, paths
from ..common.records import read_record
from ..common.refusal import Refusal
from . import metrics, service
from .deployments import Job
from .gate import describe, run_gate
from .leader import followers
from .release import Release, prune, startable
from .staging import stage


class WrongAnswers(Refusal):
    """The release runs, but did not pass its gate."""


class Deployment:
    def __init__(self, job: Job, target: Release) -> None:
        self.job = job
        self.target = target
        self.proved = startable(paths.CURRENT)
        self.settings = read_record(paths.SETTINGS)

    def run(self) -> tuple[str, str]:
        """Return the outcome, and a message for the operator."""
        name = f"Release {self.target.id}"
        if service.is_serving(self.target):
            return "unchanged", f"{name} is serving."
        try:
            if self.target != self.proved:
                self._stage()
        except Exception as error:
            return "rejected", f"{name} failed in staging, so the service was not touched.\n{error}"
        try:
            self._switch_to(self.target)
        except Exception as error:
            outcome, aftermath = self._recover(error)
            return outcome, f"{name} failed. {error}\n{aftermath}"
        self.job.enter("prune")
        try:
            self._prune()
        except (Refusal, OSError) as error:
            return "deployed", f"{name} is serving. Old releases could not be removed: {error}"
        return "deployed", f"{name} passed its gate and is serving."

    def _stage(self) -> None:
        self.job.enter("stage")
        with ThreadPoolExecutor() as pool:
            others = [pool.submit(follower.ask, "stage") for follower in followers(self.target)]
            stage(self.target)
            for other in others:
                other.result()

    def _prune(self) -> None:
        spare = self.settings["spare_releases"]
        prune(spare)
        former = {each.name: each.release for each in followers(Release.linked(paths.PREVIOUS))}
        for follower in followers(self.target):
            follower.ask("keep", spare=spare, previous=former.get(follower.name, follower.release))

    def _take_down(self, prefix: str = "") -> None:
        service.close_gateway()
        self.job.enter(f"{prefix}drain")
        service.drain(self.settings["drain_timeout"])
        self.job.enter(f"{prefix}stop")
        service.stop()

    def _switch_to(self, release: Release, prefix: str = "") -> None:
        # After a boot the proved release may be halfway through a long load: let it finish.
        if service.is_open_on(release):
            service.close_gateway()
        else:
            self._take_down(prefix)
            service.load_on_trial(release)
        began = time.time()
        try:
            self.job.enter(f"{prefix}start")
            service.start(release)
            self.job.enter(f"{prefix}prove")
            self._prove(release)
        except Refusal as refusal:
            journal = service.journal_since(began)
            raise type(refusal)(f"{refusal}\nFrom the journal:\n{journal}") from refusal
        service.keep(release)
        service.open_gateway()

    def _prove(self, release: Release) -> None:
        results = run_gate(client.gateway(self.settings["gate_timeout"]), release.manifest["gate"])
        passed = not any(result["problem"] for result in results)
        metrics.note_gate(passed)
        if release == self.target:
            self.job.update(gate=results)
        if not passed:
            raise WrongAnswers(f"It did not pass the gate:\n{describe(results)}")

    def _recover(self, error: Exception) -> tuple[str, str]:
        if self.proved and self.proved != self.target:
            try:
                self._switch_to(self.proved, "roll back: ")
            except Exception as second:
                aftermath = self._give_up(second)
                return "failed", f"Release {self.proved.id} failed too. {second}\n{aftermath}"
            return "rolled_back", f"Release {self.proved.id} is back, and passed its gate."
        return "failed", f"There is no other release to return to. {self._give_up(error)}"

    def _give_up(self, error: Exception) -> str:
        if isinstance(error, WrongAnswers):
            return "It stays loaded for inspection, and clients get 503."
        if not self.proved:
            service.stop()
        service.end_trial()
        service.open_gateway()
        retrying = "systemd keeps trying to start the proved release. " if self.proved else ""
        return f"{retrying}Clients get 503."


def deploy(release_id: str, job_id: str, kind: type[Deployment] = Deployment) -> None:
    target = Release(release_id)
    job = Job(job_id, target)
    try:
        job.finish(*kind(job, target).run())
    except Exception as error:
        job.finish("failed", f"The deployment could not go on: {error}")
        raise
