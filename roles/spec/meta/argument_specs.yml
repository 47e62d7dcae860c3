---
argument_specs:
  main:
    short_description: Decide a deployment once, before any connection
    description:
      - Reads every role's settings and the model's profile, and refuses all their mistakes at once.
      - Sets C(glmserve_spec), which the other roles read in place of the settings. It holds no secret.
    options:
      glmserve_model:
        description: The model profile, shipped or in C(models/NAME.yml) beside the inventory.
        type: str
        default: glm-5-q4
      glmserve_device:
        description: What serves the model. A GPU host never falls back to the CPU.
        type: str
        choices: [gpu, cpu]
        default: gpu
      glmserve_group:
        description: An inventory group whose hosts serve one model together. Its first host has the endpoint.
        type: str
      glmserve_group_address:
        description: The IPv4 address at which the group's other hosts reach this one, if it is not C(ansible_host).
        type: str
      glmserve_download_environment:
        description: Environment of every download, such as a proxy, a CA bundle and mirrors.
        type: dict
        default: {}
