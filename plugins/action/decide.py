"""Makes the Spec on the controller."""

from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils.common.refusal import Refusal
from ..plugin_utils.spec.inventory import Inventory


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        inventory = Inventory(task_vars, self._templar, self._loader)
        try:
            if names := self._task.args.get("settings"):
                return {"changed": False, "settings": inventory.settings(names)}
            return {"changed": False, "spec": inventory.spec()}
        except Refusal as refusal:
            return {"failed": True, "msg": str(refusal)}
