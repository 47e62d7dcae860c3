"""Runs stored_model in the serving environment, and follows its work to the end."""

from typing import Any

from ..plugin_utils.follow import FollowingAction


class ActionModule(FollowingAction):
    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        if not self._task.check_mode:  # in check mode the environment may not exist yet
            task_vars = {**task_vars, "ansible_python_interpreter": self._task.args.get("python")}
        return super().run(tmp, task_vars)
