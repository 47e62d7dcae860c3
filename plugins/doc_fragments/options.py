"""Options that several modules share."""


class ModuleDocFragment:
    SPEC = r"""
options:
  spec:
    description: The Spec, from M(glmserve.deploy.decide).
    type: dict
    required: true
"""

    FOLLOW = r"""
options:
  follow:
    description: The job to wait for. The task sets this itself.
    type: dict
"""
