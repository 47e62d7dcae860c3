"""One deployment: stage, drain, stop, start, prove, then keep or roll back.

Nothing here decides what clients get. The unit proves each start, and the door opens only to a
process that passed, so a failure at any point can cost availability and nothing else.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from ..common import paths
from ..common.jobs import Progress
from ..common.records import Record, read_record
from ..common.refusal import Refusal, explained
from . import deployments, door, proof, service
from .drain import take_down
from .integrity import require_intact
from .leader import followers
from .release import Release, prune, startable
from .staging import stage


@dataclass
class CutOver:
    target: Release
    restart: bool = False  # even if it is serving, because a follower's files were repaired
    progress: Progress = field(init=False)

    def launch(self) -> str:
        return deployments.launch(self.target, self.work)

    def work(self, progress: Progress) -> Record:
        self.progress = progress
        self.proved = startable(paths.CURRENT)
        self.settings = read_record(paths.SETTINGS)
        if not self.settings:
            raise Refusal(f"{paths.SETTINGS} is gone. Run the site playbook.")
        outcome, message = self._run()
        return {"outcome": outcome, "message": message}

    def _run(self) -> tuple[str, str]:
        name = f"Release {self.target.id}"
        if service.is_serving(self.target) and not self.restart:
            return "unchanged", f"{name} is serving."
        try:
            self._stage()
        except Exception as error:
            why = explained(error)
            return "rejected", f"{name} failed in staging, so the service was not touched.\n{why}"
        try:
            self._switch_to(self.target)
        except Exception as error:
            outcome, aftermath = self._recover()
            return outcome, f"{name} failed. {explained(error)}\n{aftermath}"
        self.progress.enter("prune")
        try:
            self._prune()
        except (Refusal, OSError) as error:
            return "deployed", f"{name} is serving. Old releases could not be removed: {error}"
        return "deployed", f"{name} passed its gate and is serving."

    def _stage(self) -> None:
        self.progress.enter("stage")
        if self.target == self.proved:
            require_intact(self.target)
            return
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
        take_down(self.progress, self.settings["drain_timeout"], prefix)

    def _switch_to(self, release: Release, prefix: str = "") -> None:
        # After a boot the release may be halfway through a long load: let it finish.
        if self.restart or not service.runs_soundly(release):
            self._take_down(prefix)
        service.load_on_trial(release)
        began = time.time()
        try:
            self.progress.enter(f"{prefix}start")
            service.start(release, when_ready=lambda: self.progress.enter(f"{prefix}prove"))
            self._require_proof(release)
        except Refusal as refusal:
            journal = service.journal_since(began)
            raise Refusal(f"{refusal}\nFrom the journal:\n{journal}") from refusal
        service.keep(release)
        door.reopen()

    def _require_proof(self, release: Release) -> None:
        start = proof.last_start()
        if release == self.target:
            self.progress.update(gate=start.get("gate", []))
        if start.get("release") != release.id or not door.is_proved():
            raise Refusal(start.get("problem", "It ended before it had passed its gate."))

    def _recover(self) -> tuple[str, str]:
        self.restart = False
        if not self.proved or self.proved == self.target:
            return "failed", f"There is no other release to return to. {self._give_up()}"
        try:
            self._switch_to(self.proved, "roll back: ")
        except Exception as error:
            why = explained(error)
            return "failed", f"Release {self.proved.id} failed too. {why}\n{self._give_up()}"
        return "rolled_back", f"Release {self.proved.id} is back, and passed its gate."

    def _give_up(self) -> str:
        """Leave systemd with the proved release to try, and say how things stand."""
        with suppress(Refusal, OSError):
            if self.proved:
                service.fall_back()
            elif service.state() != "active":  # a first release that keeps crashing
                service.stop()
                service.end_trial()
        with suppress(OSError):
            door.reopen()
        return service.situation()
