---
# The playbooks set it once, with the role `spec`. The settings' defaults are in meta/argument_specs.yml.
glmserve_spec: "{{ lookup('glmserve.deploy.spec') }}" # noqa: var-naming[no-role-prefix]
preflight_service_build_jobs: 1 # noqa: var-naming[no-role-prefix]
preflight_visible_devices: "" # noqa: var-naming[no-role-prefix]
cuda_toolkit_home: "" # noqa: var-naming[no-role-prefix]
