---
- name: Configure the gateway
  glmserve.deploy.gateway:
    spec: "{{ glmserve_spec }}"
    configuration: "{{ lookup('ansible.builtin.template', 'nginx.conf.j2') }}"
    unit: "{{ lookup('ansible.builtin.template', 'glmserve-gateway.service.j2') }}"
    secrets: "{{ lookup('glmserve.deploy.secrets', 'gateway_api_keys', 'glmserve_download_environment') }}"
  register: _gateway_result

- name: Name the endpoint
  ansible.builtin.set_fact:
    gateway_url: "{{ _gateway_result.url }}"
