"""The action of every module that starts a job on the host: it follows the job to its end."""

import time
from typing import Any

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

RECONNECTIONS = 20
RECONNECT_SECONDS = 15


class FollowingAction(ActionBase):
    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        host = task_vars["inventory_hostname"]
        result: dict[str, Any] = self._execute_module(task_vars=task_vars)
        while True:
            if progress := result.pop("progress", None):
                Display().display(f"[{host}] {progress}")
            if "follow" not in result:
                return result
            result = self._ask_again({**self._task.args, "follow": result["follow"]}, task_vars)

    def _ask_again(self, arguments: dict[str, Any], task_vars: dict[str, Any]) -> dict[str, Any]:
        host = task_vars["inventory_hostname"]
        for _ in range(RECONNECTIONS):
            try:
                return dict(self._execute_module(module_args=dict(arguments), task_vars=task_vars))
            except AnsibleConnectionFailure:
                Display().display(f"[{host}] The connection was lost; the host carries on")
                time.sleep(RECONNECT_SECONDS)
                self._connection.close()
        raise AnsibleConnectionFailure(
            f"{host} has not come back. Its work carries on: run again, or see the status playbook."
        )
