---
# The playbooks set it once, with the role `spec`. The settings' defaults are in meta/argument_specs.yml.
glmserve_spec: "{{ lookup('glmserve.deploy.spec') }}" # noqa: var-naming[no-role-prefix]
