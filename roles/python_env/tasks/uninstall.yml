---
- name: Remove the environments, the caches and the settings
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: [/opt/glmserve, /var/cache/glmserve, /etc/glmserve]

# Models that stay belong to the group, so it keeps its number.
- name: Remove the service's user
  ansible.builtin.user:
    name: glmserve
    state: absent
  when: vllm_service_remove_models | bool
