---
- name: Check the host
  glmserve.deploy.preflight:
    spec: "{{ glmserve_spec }}"
  register: _preflight_host

- name: Describe the host to later roles
  ansible.builtin.set_fact:
    preflight_build_jobs: "{{ _preflight_host.build_jobs }}"
    preflight_service_build_jobs: "{{ _preflight_host.service_build_jobs }}"
    preflight_gpu_bytes: "{{ _preflight_host.gpu_bytes }}"
    preflight_group_interface: "{{ _preflight_host.group_interface }}"
    preflight_visible_devices: "{{ _preflight_host.visible_devices }}"
