---
argument_specs:
  main:
    short_description: Stage, start and prove the release
    description:
      - Follows this role's C(release) and the role C(gateway). Rolls back if the release fails.
    options:
      glmserve_spec: &spec
        description: From the role C(spec). A role that runs alone makes its own.
        type: dict
      vllm_service_release:
        description: From the role C(vllm_service). The release to deploy.
        type: dict
      gateway_url:
        description: From the role C(gateway). For the closing message.
        type: str
      vllm_service_flags:
        description: Flags of `vllm serve` by name, over the profile's. `null` removes one.
        type: dict
        default: {}
      vllm_service_environment:
        description: Environment variables of the service. Secrets belong here, and not in the flags, which vLLM logs.
        type: dict
        default: {}
      vllm_service_p2p:
        description: Let GPUs copy to each other directly. `false` turns that off in both NCCL and vLLM.
        type: bool
        default: true
      vllm_service_private_network:
        description:
          - Give the service no network but a loopback of its own.
          - Turn it off for flags that call out, such as tracing. A group has an address filter instead.
        type: bool
        default: true
      vllm_service_group_port:
        description: The port on which a group's hosts find each other.
        type: int
        default: 29501
      vllm_service_start_timeout:
        description: Seconds that a release may take to get ready. A crash fails at once.
        type: int
        default: 3600
      vllm_service_drain_timeout:
        description: Seconds that a cut-over waits for requests in flight.
        type: int
        default: 300
      vllm_service_gate_timeout:
        description: Seconds that the gate waits for one answer.
        type: int
        default: 600
      vllm_service_stall_timeout:
        description: Seconds without progress after which the watchdog restarts the engine.
        type: int
        default: 300
      vllm_service_spare_releases:
        description: How many releases are kept besides the current and the previous one.
        type: int
        default: 2
  release:
    short_description: Write the release, and leave the service alone
    description:
      - Sets C(vllm_service_release), with the release's id and whether a cut-over is due.
    options:
      glmserve_spec: *spec
      python_env_path:
        description: From the role C(python_env). The serving environment's folder.
        type: path
      sparse_backend_path:
        description: From the role C(sparse_backend). The plugin's folder.
        type: path
      model_store_model:
        description: From the role C(model_store). The stored model.
        type: dict
      cuda_toolkit_home:
        description: From the role C(cuda_toolkit). The service's toolkit.
        type: str
        default: ""
      preflight_service_build_jobs:
        description: From the role C(preflight). Compilers for each worker.
        type: int
        default: 1
      preflight_group_interface:
        description: From the role C(preflight). The group's interface.
        type: str
        default: ""
      preflight_visible_devices:
        description: From the role C(preflight). The GPUs to use, if they are not the first ones.
        type: str
        default: ""
      link_tuning_environment:
        description: From the role C(link_tuning). The fastest correct settings for the links.
        type: dict
        default: {}
  check:
    short_description: Refuse a second deployment, before anything changes
    description:
      - Also refuses a C(vllm.service) that is someone else's.
    options:
      glmserve_spec: *spec
  status:
    short_description: Report what each host serves
    description:
      - Changes nothing.
    options:
      vllm_service_status_file:
        description: With the status playbook, a file on the controller for every host's status as JSON.
        type: str
        default: ""
  rollback:
    short_description: Return to the previous release, and prove it
    description:
      - It needs neither the settings nor the profile.
  uninstall:
    short_description: Remove the service
    description:
      - The models stay, unless you say otherwise.
    options:
      vllm_service_remove_models:
        description: With the uninstall playbook, also remove the models in /var/lib/glmserve.
        type: bool
        default: false
